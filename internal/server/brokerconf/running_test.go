package brokerconf

import (
	"errors"
	"log/slog"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/server/acl"
	st "github.com/silo/silo/internal/test/storetest"
)

var discard = slog.New(slog.DiscardHandler)

func fileOf(t *testing.T, text string) *Config {
	t.Helper()
	file, err := read("broker.conf", strings.NewReader(text), discard)
	st.Must(t, err)
	return file
}

func runningOn(t *testing.T, file *Config) *Running {
	t.Helper()
	r, err := NewRunning(file, map[string]string{"flushDiskType": "ASYNC_FLUSH", "storePathRootDir": "/store", "aclEnable": "false"}, nil)
	st.Must(t, err)
	return r
}

func request(r *Running, body string) (*Running, error) {
	values, err := ParseRequest([]byte(body))
	if err != nil {
		return nil, err
	}
	return r.WithRequest(values, nil, "test")
}

func changed(t *testing.T, r *Running, body string) *Running {
	t.Helper()
	next, err := request(r, body)
	st.Must(t, err)
	return next
}

func TestEachChangeableKeyShowsWhatItIsSetTo(t *testing.T) {
	others := map[string]string{"true": "false", "false": "true", "PULL": "POP", "04": "03;15", "6": "4", "90": "95"}
	r := runningOn(t, fileOf(t, ""))
	for key := range changeable {
		value, found := others[r.Setting(key).Value]
		if !found {
			value = "40"
		}
		next := changed(t, r, key+"="+value)
		for _, s := range next.Settings() {
			want := r.Setting(s.Key)
			if s.Key == key {
				want.Value, want.Source = value, FromRequest
			}
			st.WantEqual(t, s.Key+" after a change of "+key, [2]string{s.Value, s.Source}, [2]string{want.Value, want.Source})
		}
	}
}

func TestTheManualListsTheChangeableKeys(t *testing.T) {
	page, err := os.ReadFile("../../../docs/configuration.md")
	st.Must(t, err)
	_, section, _ := strings.Cut(string(page), "### Keys that can change\n")
	section, _, _ = strings.Cut(section, "\n#")
	var listed []string
	for _, row := range regexp.MustCompile("(?m)^\\| (`.*?) \\|").FindAllStringSubmatch(section, -1) {
		listed = append(listed, strings.Split(strings.ReplaceAll(row[1], "`", ""), ", ")...)
	}
	st.WantEqual(t, "the keys", slices.Sorted(slices.Values(listed)), slices.Sorted(maps.Keys(changeable)))
}

func TestARequestIsRefusedByName(t *testing.T) {
	r := runningOn(t, fileOf(t, ""))
	for line, want := range map[string]struct {
		kind error
		text string
	}{
		"flushDiskType=SYNC_FLUSH":              {fault.ErrUnsupported, "flushDiskType can't change while the broker runs"},
		"aclEnable=true":                        {fault.ErrUnsupported, "aclEnable can't change"},
		"haListenPort=":                         {fault.ErrUnsupported, "haListenPort can't change"},
		"timerPrecisionMs=10":                   {fault.ErrUnsupported, "timerPrecisionMs is not honoured by Silo: a timer fires"},
		"sendMessageThreadPoolNums=8":           {fault.ErrUnsupported, "sendMessageThreadPoolNums is not honoured"},
		"storePathRootDir=/elsewhere":           {acl.ErrDenied, "no request can set a path"},
		"storePathCommitLog=/elsewhere":         {acl.ErrDenied, "storePathCommitLog"},
		"brokerConfigPath=/elsewhere":           {acl.ErrDenied, "brokerConfigPath"},
		"rocketmqHome=/elsewhere":               {acl.ErrDenied, "rocketmqHome"},
		"configBlackList=":                      {acl.ErrDenied, "configBlackList"},
		"colour=red":                            {fault.ErrInvalid, `"colour" is not a setting`},
		"filereservedtime=1":                    {fault.ErrInvalid, "did you mean fileReservedTime?"},
		"fileReservedTime=-1":                   {fault.ErrInvalid, "fileReservedTime=-1: the value must be"},
		"fileReservedTime=":                     {fault.ErrInvalid, "config reset fileReservedTime"},
		"traceOn=yes":                           {fault.ErrInvalid, "true or false"},
		"regionId=" + strings.Repeat("x", 2000): {fault.ErrInvalid, "over 1024 bytes"},
		strings.Repeat("x", 70_000):             {fault.ErrInvalid, "65536 bytes at most"},
	} {
		if next, err := request(r, "brokerPermission=4\n"+line); next != nil || !errors.Is(err, want.kind) || !strings.Contains(err.Error(), want.text) {
			t.Errorf("%.40s: got %v, want %q", line, err, want.text)
		}
	}
}

func TestTheValueThatAKeyHasIsNoChange(t *testing.T) {
	body := "timerPrecisionMs=1000\nslaveTimeout=9\naclEnable=FALSE\ntraceOn=TRUE\ndeleteWhen=4\n"
	r := changed(t, runningOn(t, fileOf(t, "slaveTimeout=9\ndiskSpaceWarningLevelRatio=40")), "fileReservedTime=100")
	for _, s := range r.Settings() {
		body = s.Key + "=" + s.Value + "\r\n" + body
	}
	st.WantEqual(t, "the overrides", changed(t, r, body).Overrides, r.Overrides)
	st.WantEqual(t, "the overrides after the old value", len(changed(t, r, "fileReservedTime=72").Overrides), 0)
}

func TestWithoutAFileAKeySwitchesOnNothingElse(t *testing.T) {
	for body, want := range map[string]silo.Retention{
		"fileReservedTime=48":            {MaxAge: 48 * time.Hour, MaxBytes: 5},
		"deleteWhen=04":                  {Hours: []int{4}, MaxBytes: 5},
		"diskSpaceCleanForciblyRatio=50": {MaxBytes: 5},
		"diskSpaceWarningLevelRatio=50":  {MaxBytes: 5},
		"cleanFileForciblyEnable=true":   {ForcePercent: 85, MaxBytes: 5},
	} {
		rule, full := changed(t, runningOn(t, WithoutFile(silo.Options{Retention: silo.Retention{MaxBytes: 5}}, discard)), body).Retention()
		st.WantEqual(t, body, rule, want)
		st.WantEqual(t, "whether there is a guard after "+body, full > 0, strings.Contains(body, "Warning"))
	}
}

func TestOnlyANewValueInTheFileEndsAnOverride(t *testing.T) {
	r := changed(t, runningOn(t, fileOf(t, "fileReservedTime=48\nlistenPort=1")), "fileReservedTime=720\ntraceOn=false")
	for text, want := range map[string][2]string{
		"fileReservedTime=048": {"720", "false"},
		"brokerName=b":         {"720", "false"},
		"fileReservedTime=96":  {"96", "false"},
		"traceOn=true":         {"720", "true"},
	} {
		next, err := r.WithFile(fileOf(t, text))
		st.Must(t, err)
		st.WantEqual(t, text, [2]string{next.Setting("fileReservedTime").Value, next.Setting("traceOn").Value}, want)
		st.WantEqual(t, "whether listenPort awaits a restart", slices.Contains(next.AwaitingRestart(), "listenPort"), true)
	}
}

func TestAnOverrideThatIsChangedWithoutTheFileOutlastsItsReturn(t *testing.T) {
	file := fileOf(t, "fileReservedTime=48")
	r, err := NewRunning(WithoutFile(silo.Options{}, discard), nil, changed(t, runningOn(t, file), "fileReservedTime=720").Overrides)
	st.Must(t, err)
	r, err = NewRunning(file, nil, changed(t, r, "fileReservedTime=1000").Overrides)
	st.Must(t, err)
	st.WantEqual(t, "the hours", r.Setting("fileReservedTime").Value, "1000")
}

func TestAnOverrideActsOnTheWatermarksAsALineOfTheFileWould(t *testing.T) {
	const force, full = "diskSpaceCleanForciblyRatio=92\n", "diskSpaceWarningLevelRatio=95\n"
	r := runningOn(t, fileOf(t, force))
	st.WantEqual(t, "the watermark below the default guard", r.Setting("diskSpaceCleanForciblyRatio").Value, "85")
	rule, _ := changed(t, r, full).Retention()
	st.WantEqual(t, "the watermark", rule.ForcePercent, 92)
}
