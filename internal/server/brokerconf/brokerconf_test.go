package brokerconf

import (
	"errors"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"golang.org/x/text/encoding/unicode"

	"github.com/silo/silo"
)

func options(text, dir string, readOnly bool) (silo.Options, string, error) {
	var log strings.Builder
	config, err := read("broker.conf", strings.NewReader(text), slog.New(slog.NewTextHandler(&log, nil)))
	if err != nil {
		return silo.Options{}, log.String(), err
	}
	got, err := config.Options(dir, readOnly)
	return got, log.String(), err
}

func inUTF16(order unicode.Endianness, text string) string {
	encoded, _ := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(text)
	return encoded
}

func TestValues(t *testing.T) {
	async := silo.Options{Flush: silo.FlushAsync}
	sync := silo.Options{Flush: silo.FlushSync, SegmentBytes: 65536}
	cleaning := cmpopts.IgnoreFields(silo.Options{}, "Retention", "FullPercent") // they have tests of their own
	for text, want := range map[string]silo.Options{
		"":                                     async,
		"flushDiskType=\nenableLmq=FALSE\n=\n": async,
		"#flushDiskType=SYNC_FLUSH\n// enableLmq=true\nname=${a}${":                                                  async,
		"\ufeffflushDiskType = sync_flush \r\n\r\n\tmappedFileSizeCommitLog:65536\u00a0":                             sync,
		"# \xcb\xa2\xc5\xcc\x95\\\nflushDiskType SYNC_FLUSH\nmappedFileSizeCommitLog=65536":                          sync,
		"\xa1\xa1#\x95\\\nflushDiskType=SYNC_FLUSH\n;enableLmq=true\nmappedFileSizeCommitLog=65536\n＃enableLmq=true": sync,
		"# CR\rflushDiskType=SYNC_FLUSH\r\ufeffmappedFileSizeCommitLog=65536\\\r":                                    sync,
		"flushDiskType=SYNC_FLUSH\nsendMessageThreadPoolNums=8 #\xcb\xa2\nmappedFileSizeCommitLog=65536\\":           sync,
		inUTF16(unicode.LittleEndian, "# 刷盘\r\nflushDiskType=SYNC_FLUSH\r\nmappedFileSizeCommitLog=65536"):           sync,
		inUTF16(unicode.BigEndian, "flushDiskType=SYNC_FLUSH\nmappedFileSizeCommitLog=65536\n"):                      sync,
		"flushDiskType=x\nflushDiskType=SYNC_FLUSH\nmappedFileSizeCommitLog=65\\ \r\n 536":                           sync,
		"mappedFileSizeConsumeQueue=4001\nmaxHashSlotNum=10\nmaxIndexNum=40\nmaxMessageSize=99": {
			Flush: silo.FlushAsync, QueueFileBytes: 4020, IndexSlots: 10, IndexEntries: 40, MaxBodyBytes: 99,
		},
		"flushIntervalCommitLog=20\nsyncFlushTimeout=3000\nmessageDelayLevel=1s  2M 1d": {
			Flush: silo.FlushAsync, FlushInterval: 20 * time.Millisecond, SyncTimeout: 3 * time.Second,
			DelayLevels: []time.Duration{time.Second, 2 * time.Minute, 24 * time.Hour},
		},
		"brokerIP1=2001:db8::1":           {Flush: silo.FlushAsync, StoreHost: netip.MustParseAddrPort("[2001:db8::1]:10911")},
		"brokerIP1=broker\nlistenPort=99": {Flush: silo.FlushAsync, StoreHost: netip.MustParseAddrPort("127.0.0.1:99")},
	} {
		got, _, err := options(text, "store", false)
		if diff := cmp.Diff(want, got, cmpopts.EquateComparable(netip.AddrPort{}), cleaning); err != nil || diff != "" {
			t.Errorf("%q: %v\n%s", text, err, diff)
		}
	}
}

func TestRefusals(t *testing.T) {
	for _, c := range []struct {
		line, want string
		class      error
	}{
		{"flushDiskType=SYNC", "flushDiskType=SYNC: the value must be ASYNC_FLUSH or SYNC_FLUSH", silo.ErrInvalid},
		{"flushDiskType=SYNC_FLUSH # safe", "must be ASYNC_FLUSH or SYNC_FLUSH; a comment after a value", silo.ErrInvalid},
		{`storePathCommitLog="/log"`, "quotes", silo.ErrInvalid},
		{"flushDiskType＝SYNC_FLUSH", "plain equals sign", silo.ErrInvalid},
		{"flushDiskType=SYNC_FLUSH#同步", "a line of its own", silo.ErrInvalid},
		{"storePathCommitLog=/log\u3000# 日志", "a line of its own", silo.ErrInvalid},
		{"storePathCommitLog=/\xc8\xd5\xd6\xbe", "not UTF-8", silo.ErrInvalid},
		{`storePathRootDir=D:\rocketmq`, `"D:\rocketmq": a backslash starts an escape`, silo.ErrInvalid},
		{"storePathRootDir=D:\\mq\\\nflushDiskType = SYNC_FLUSH", "makes flushDiskType on line 5 a part of it", silo.ErrInvalid},
		{"namesrvAddr=192.0.2.7:9876；192.0.2.8:9876", "U+FF1B '；'", silo.ErrInvalid},
		{"brokerRole=SLAVE\u200b", "U+200B", silo.ErrInvalid},
		{"flushDisk\u200bType=SYNC_FLUSH", `"flushDisk\u200bType" has a character that is invisible`, silo.ErrInvalid},
		{"\u200b rejectTransactionMessage=true", "invisible", silo.ErrInvalid},
		{"storePathCommitLog=/log\ufeffflushDiskType=SYNC_FLUSH", "byte-order mark", silo.ErrInvalid},
		{"listenPort=99\x1a", "Ctrl-Z", silo.ErrInvalid},
		{"\x1a", `"\x1a" has a character that is invisible`, silo.ErrInvalid},
		{"\xa1\xa1flushDiskType=SYNC_FLUSH", "not UTF-8", silo.ErrInvalid},
		{"#\x00 \x00a\x00", "UTF-16 without a byte-order mark", silo.ErrInvalid},
		{"export aclEnable=true", "remove the word export", silo.ErrInvalid},
		{"mappedFileSizeCommitLog=1G", "digits alone", silo.ErrInvalid},
		{"mappedFileSizeCommitLog=2147483648", "to 2147483647", silo.ErrInvalid},
		{"maxIndexNum=0", "from 1", silo.ErrInvalid},
		{"messageDelayLevel=1s,5s", "separated by spaces", silo.ErrInvalid},
		{"messageDelayLevel=999999999999d", "delays", silo.ErrInvalid},
		{"fileReservedTime=-1", "hours from 0", silo.ErrInvalid},
		{"fileReservedTime=3d", "hours from 0", silo.ErrInvalid},
		{"deleteWhen=24", "from 00 to 23", silo.ErrInvalid},
		{"deleteWhen=04,16", "semicolons", silo.ErrInvalid},
		{"deleteWhen=04:00", "semicolons", silo.ErrInvalid},
		{"deleteWhen=;", "semicolons", silo.ErrInvalid},
		{"diskSpaceWarningLevelRatio=0.9", "whole percentage from 35 to 100", silo.ErrInvalid},
		{"diskMaxUsedSpaceRatio=75%", "digits alone", silo.ErrInvalid},
		{"cleanFileForciblyEnable=no", "true or false", silo.ErrInvalid},
		{"brokerIP1=10.0.0.1:10911", "without a port", silo.ErrInvalid},
		{"listenPort=70000", "65535", silo.ErrInvalid},
		{`storePathRootDir=C:\users`, "invalid unicode literal; a backslash", silo.ErrInvalid},
		{"storePathCommitLog=${user.home}/log", "not expanded", silo.ErrInvalid},
		{"PK\x03\x04\x00", "not text", silo.ErrInvalid},
		{"enableLmq=yes", "false or true", silo.ErrInvalid},
		{"enableLmq=True", "LMQ", silo.ErrUnsupported},
		{"enableDLegerCommitLog=true", "DLedger", silo.ErrUnsupported},
		{"enableControllerMode=true", "set controllerAddr", silo.ErrInvalid},
		{"brokerId=-1\nenableDLegerCommitLog=true", "line 5: enableDLegerCommitLog=true", silo.ErrUnsupported},
		{"storeType=defaultRocksDB", "RocksDB", silo.ErrUnsupported},
	} {
		_, _, err := options("# first\r\nnote=a\\\r\nb\r\n"+c.line, "store", false)
		if !errors.Is(err, c.class) || !strings.Contains(err.Error(), c.want) || !strings.HasPrefix(err.Error(), "broker.conf line 4: ") {
			t.Errorf("%q: got %v, want %q", c.line, err, c.want)
		}
	}
}

func TestKeysWithoutEffectAreLoggedOnce(t *testing.T) {
	got, log, err := options("brokerName=a\nbrokerName=b\nflushdisktype=SYNC_FLUSH\nmessageIndexEnable=false\n"+
		"checkCRCOnRecover=true\nlistenPort=1\nlistenPort=2", "store", false)
	if err != nil || got.Flush != silo.FlushAsync {
		t.Fatalf("got %+v, %v", got, err)
	}
	for text, want := range map[string]int{
		"brokerName": 1, "messageIndexEnable": 1, "did you mean flushDiskType?": 1, "overrides line 6": 1, "checkCRC": 0,
	} {
		if strings.Count(log, text) != want {
			t.Errorf("want %q %d times in:\n%s", text, want, log)
		}
	}
}

func TestHugeFileIsRefused(t *testing.T) {
	if _, _, err := options(strings.Repeat("#", maxFileBytes)+"\nenableLmq=true", "store", false); err == nil || !strings.Contains(err.Error(), "larger than") {
		t.Errorf("got %v", err)
	}
}

func TestEmptyFileIsLogged(t *testing.T) {
	if _, log, err := options("", "store", false); err != nil || !strings.Contains(log, "async flush") {
		t.Errorf("got %q, %v", log, err)
	}
}

func TestLogDirs(t *testing.T) {
	const refused = "refused"
	for _, c := range []struct {
		name, root, log, more string
		files                 []string
		readOnly              bool
		want                  string
	}{
		{name: "not given", root: "@/live"},
		{name: "moves with a copy", root: "@/live/", log: "@/live/a, @/live/b/", want: "@/dir/a,@/dir/b"},
		{name: "moves from the default root", log: "@/home/store/commitlog", want: "@/dir/commitlog"},
		{name: "moves from Windows", root: `D:\\mq`, log: `D:\\mq\\log`, want: "@/dir/log"},
		{name: "already in the copy", root: "@", log: "@/dir/log", want: "@/dir/log"},
		{name: "a copy around the original", root: "@/dir/live", log: "@/dir/live/log", want: "@/dir/log"},
		{name: "own log on another disk", root: "@/dir", log: "@/disk", want: "@/disk"},
		{name: "the original's log", root: "@/live", log: "@/disk", want: refused},
		{name: "only looks as if below", root: "@/live", log: "@/live/../live2", want: refused},
		{name: "no root", log: "@/disk", files: []string{"disk/0"}, want: "@/disk"},
		{name: "no root but a log of its own", log: "@/disk", files: []string{"dir/commitlog/0"}, want: refused},
		{name: "no root but a rival", log: "@/disk", files: []string{"disk/0", "home/store/consumequeue/t"}, want: refused},
		{name: "read-only paths when reading", root: "@/dir", log: "@/a,@/b", more: "@/c", readOnly: true, want: "@/a,@/b,@/c"},
		{name: "read-only paths when writing", root: "@/dir", log: "@/a,@/b", more: "@/c", want: refused},
		{name: "read-only paths beside one", root: "@/dir", log: "@/a", more: "@/c", want: "@/a"},
	} {
		t.Run(c.name, func(t *testing.T) {
			top := t.TempDir()
			t.Setenv("HOME", filepath.Join(top, "home"))
			for _, file := range c.files {
				if err := os.MkdirAll(filepath.Join(top, file), 0o777); err != nil {
					t.Fatal(err)
				}
			}
			text := "storePathRootDir=" + c.root + "\nstorePathCommitLog=" + c.log + "\nreadOnlyCommitLogStorePaths=" + c.more
			options, _, err := options(strings.ReplaceAll(text, "@", top), filepath.Join(top, "dir"), c.readOnly)
			got := strings.ReplaceAll(strings.Join(options.LogDirs, ","), top, "@")
			if err != nil {
				got = refused
			}
			if got != c.want {
				t.Errorf("got %q (%v), want %q", got, err, c.want)
			}
		})
	}
}

func FuzzRead(f *testing.F) {
	f.Add("flushDiskType=SYNC_FLUSH\nmessageDelayLevel=1s \\\n 2m\nmappedFileSizeConsumeQueue=7")
	f.Add("\xff\xfea\x00=\x00\\\x00")
	f.Fuzz(func(t *testing.T, text string) {
		got, _, err := options(text, "store", true)
		if err != nil && !errors.Is(err, silo.ErrInvalid) && !errors.Is(err, silo.ErrUnsupported) {
			t.Fatalf("an error of no class: %v", err)
		}
		if got.QueueFileBytes%queueEntryBytes != 0 || got.SegmentBytes < 0 {
			t.Fatalf("impossible sizes: %+v", got)
		}
	})
}
