package epoch_test

import (
	"os"
	"testing"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/store/checkpoint"
	"github.com/silo/silo/internal/store/epoch"
	st "github.com/silo/silo/internal/test/storetest"
	"github.com/silo/silo/internal/vfs"
)

// list takes pairs of number and start.
func list(pairs ...int) (l epoch.List) {
	for i := 0; i < len(pairs); i += 2 {
		l = append(l, epoch.Epoch{Number: pairs[i], Start: int64(pairs[i+1])})
	}
	return l
}

func TestCommon(t *testing.T) {
	log := func(end int64, pairs ...int) epoch.Log { return epoch.Log{Epochs: list(pairs...), End: end} }
	for name, c := range map[string]struct {
		replica, master epoch.Log
		want            int64 // -1 for no common epoch
	}{
		"behind":                          {log(50, 1, 0), log(300, 1, 0, 2, 200), 50},
		"a tail in the common epoch":      {log(250, 1, 0), log(300, 1, 0, 2, 200), 200},
		"an epoch that the master lacks":  {log(250, 1, 0, 2, 100), log(300, 1, 0, 3, 200), 100},
		"a tail in an empty epoch":        {log(250, 1, 0, 2, 100), log(300, 1, 0, 2, 100, 3, 100), 100},
		"an epoch that it has not begun":  {log(80, 1, 0, 2, 100), log(300, 1, 0, 2, 100), 80},
		"ahead in the master's epoch":     {log(400, 1, 0), log(300, 1, 0), 300},
		"RocketMQ has moved the start on": {log(400, 1, 0), log(500, 1, 300), 300},
		"the common epochs have expired":  {log(50, 1, 0), log(900, 4, 600, 5, 800), -1},
		"another history":                 {log(900, 2, 500), log(900, 2, 100), -1},
	} {
		_, got, found := epoch.Common(c.replica, c.master)
		if !found {
			got = -1
		}
		st.WantEqual(t, name, got, c.want)
	}
}

func TestAnEpochAfterAnEmptyOneIsRecorded(t *testing.T) {
	before := list(1, 0, 2, 100, 3, 500)
	after := before.With(epoch.Epoch{Number: 4, Start: 100})
	st.WantEqual(t, "the new list", after, list(1, 0, 2, 100, 4, 100))
	st.WantEqual(t, "the old list", before, list(1, 0, 2, 100, 3, 500))
	holder, _ := after.At(100)
	st.WantEqual(t, "the epoch at its start", holder.Number, 4)
}

func TestOldEpochsAreDropped(t *testing.T) {
	st.WantEqual(t, "after expiry", list(1, 0, 2, 100, 3, 200).Since(150), list(2, 100, 3, 200))
	var many epoch.List
	for i := range epoch.MaxKept + 5 {
		many = many.With(epoch.Epoch{Number: i + 1, Start: int64(i)})
	}
	st.WantEqual(t, "the first of many", many.Since(0)[0].Number, 6)
}

func TestTheFile(t *testing.T) {
	const ofRocketMQ = "2\n513449650\n1-0\n2-201\n"
	for name, c := range map[string]struct {
		text, backup string
		want         epoch.List // nil for a refusal
	}{
		"RocketMQ's":           {ofRocketMQ, "", list(1, 0, 2, 201)},
		"saved by an editor":   {"\ufeff2\r\n513449650\r\n1-0\r\n2-201\r\n\r\n", "", list(1, 0, 2, 201)},
		"unchecked":            {"1\n0\n7-9\n", "", list(7, 9)},
		"empty, with a backup": {"", ofRocketMQ, list(1, 0, 2, 201)},
		"a wrong checksum":     {"2\n513449650\n1-0\n2-202\n", "", nil},
		"cut short":            {"2\n513449650\n1-0\n", "2\n", nil},
		"out of order":         {"2\n0\n2-0\n1-5\n", "", nil},
	} {
		t.Run(name, func(t *testing.T) {
			dir := checkpoint.Dir{FS: vfs.OS, Path: t.TempDir()}
			path := dir.Join(checkpoint.EpochFile)
			st.WriteFile(t, path, c.text)
			if c.backup != "" {
				st.WriteFile(t, path+".bak", c.backup)
			}
			file, err := epoch.Open(dir)
			if c.want == nil {
				st.WantError(t, err, silo.ErrInvalid, path, "as a new replica")
				return
			}
			st.Must(t, err)
			st.WantEqual(t, "the epochs", file.List(), c.want)

			st.Must(t, file.Save(list(1, 0)))
			st.Must(t, file.Save(list(1, 0, 2, 201)))
			written, err := os.ReadFile(path)
			st.Must(t, err)
			st.WantEqual(t, "the file", string(written), ofRocketMQ)
			st.WantError(t, st.ErrorOf(os.Stat(path+".bak")), os.ErrNotExist)
		})
	}
}
