package catalog

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/silo/silo/internal/jsonfile"
	"github.com/silo/silo/internal/store/checkpoint"
	"github.com/silo/silo/internal/store/journal"
	"github.com/silo/silo/internal/test/simfs"
	"github.com/silo/silo/internal/vfs"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// dirWith returns a store's directory with one file in config/.
func dirWith(t *testing.T, disk *simfs.Disk, file, text string) checkpoint.Dir {
	t.Helper()
	dir := checkpoint.Dir{FS: disk.Start(nil), Path: "/store"}
	must(t, vfs.MkdirAll(dir.FS, dir.Join(checkpoint.ConfigDir)))
	must(t, vfs.MkdirAll(dir.FS, dir.Join(checkpoint.SiloDir)))
	must(t, vfs.Replace(dir.FS, dir.Join(checkpoint.ConfigDir, file), []byte(text)))
	disk.Sync()
	return dir
}

func configFor(dir checkpoint.Dir) Config {
	return Config{Dir: dir, Announce: func() error { return nil }}
}

// topicsIn returns the topics as a start would find them, after recovery has replayed the journal.
func topicsIn(t *testing.T, dir checkpoint.Dir) *Topics {
	t.Helper()
	left, err := journal.Read(dir, journal.TopicsFile)
	must(t, err)
	if path := dir.Join(checkpoint.ConfigDir, journal.TopicsFile); left != nil {
		document, _, err := jsonfile.Load(dir.FS, path)
		must(t, err)
		left.Replay(document)
		must(t, errors.Join(jsonfile.Save(dir.FS, path, document), journal.Remove(dir, journal.TopicsFile)))
	}
	topics, err := OpenTopics(configFor(dir))
	must(t, err)
	return topics
}

func set[T any](table *Table[T], name string, entry T) error {
	return table.Edit(func(e *Edit[T]) error { e.Set(name, entry); return nil })
}

const oneTopic = `{"dataVersion":{"counter":4,"timestamp":1},"future":[1],"topicConfigTable":{"orders":{"readQueueNums":2,"colour":"red"}}}`

// The files in testdata are a real broker's, after mqadmin's
// "updateTopic -t orders -r 3 -w 2" and "updateSubGroup -g billing -r 7 -s false".
func TestRocketMQsFilesAreReadAndKept(t *testing.T) {
	for release, attributes := range map[string]map[string]string{"4.9.7": {}, "5.5.0": {"message.type": "FIFO"}} {
		t.Run(release, func(t *testing.T) {
			topic, group := NewTopic("orders", 3), NewGroup("billing")
			topic.WriteQueues, topic.Attributes, group.MaxRetries, group.MayConsume = 2, attributes, 7, false
			group.FromMin, group.MayBroadcast = false, false // mqadmin's defaults
			checkFile(t, release, "topics.json", "orders", topic, OpenTopics)
			checkFile(t, release, "subscriptionGroup.json", "billing", group, OpenGroups)
		})
	}
}

func checkFile[T any](t *testing.T, release, file, name string, want T, open func(Config) (*Table[T], error)) {
	text, err := os.ReadFile(filepath.Join("testdata", release, file))
	must(t, err)
	dir := dirWith(t, simfs.New(1), file, string(text))
	table, err := open(configFor(dir))
	must(t, err)
	if got, _ := table.Get(name); !cmp.Equal(want, got) {
		t.Errorf("%s (-want +got):\n%s", name, cmp.Diff(want, got))
	}
	must(t, set(table, name, want))
	must(t, table.Save())
	table, err = open(configFor(dir))
	must(t, err)

	var before, after map[string]any
	original, err := jsonfile.Parse(text)
	must(t, err)
	must(t, original.Decode(&before))
	must(t, table.document.Decode(&after))
	if cmp.Equal(before[journal.VersionMember], after[journal.VersionMember]) {
		t.Errorf("%s has kept its version", file)
	}
	after[journal.VersionMember] = before[journal.VersionMember]
	if release == "4.9.7" { // which passes over the members that 5.x added
		for _, member := range []string{"attributes", "consumeMessageOrderly", "groupRetryPolicy"} {
			delete(after[table.member].(map[string]any)[name].(map[string]any), member)
		}
	}
	if diff := cmp.Diff(before, after); diff != "" {
		t.Errorf("%s has changed (-before +after):\n%s", file, diff)
	}
}

func TestUnknownMembersAreKept(t *testing.T) {
	dir := dirWith(t, simfs.New(1), "topics.json", oneTopic)
	must(t, set(topicsIn(t, dir), "orders", NewTopic("orders", 5)))
	text := string(topicsIn(t, dir).document.Compact())
	for _, want := range []string{`"future":[1]`, `"colour":"red"`, `"readQueueNums":5`, `"counter":5`} {
		if !strings.Contains(text, want) {
			t.Errorf("the file lacks %s: %s", want, text)
		}
	}
}

func TestABadEntryRefusesTheWholeEdit(t *testing.T) {
	for reason, spoil := range map[string]func(*Topic){
		"../x":               func(t *Topic) { t.Name = "../x" },
		"not -1 to read":     func(t *Topic) { t.ReadQueues = -1 },
		"and 10001 to write": func(t *Topic) { t.WriteQueues = MaxQueues + 1 },
		"permission":         func(t *Topic) { t.Perm = 8 },
		"filter type":        func(t *Topic) { t.FilterType = "SQL" },
		"over 256 bytes":     func(t *Topic) { t.Attributes["a"] = strings.Repeat("x", maxAttributeBytes) },
		"queue.type=BatchCQ": func(t *Topic) { t.Attributes["queue.type"] = "BatchCQ" },
		"33 attributes": func(t *Topic) {
			for i := range maxAttributes + 1 {
				t.Attributes[fmt.Sprint(i)] = ""
			}
		},
	} {
		topics, bad := topicsIn(t, dirWith(t, simfs.New(1), "topics.json", oneTopic)), NewTopic("bad", 1)
		spoil(&bad)
		err := topics.Edit(func(e *Edit[Topic]) error {
			e.Delete("orders")
			e.Set(bad.Name, bad)
			e.Set("good", NewTopic("good", MaxQueues))
			return nil
		})
		if err == nil || !strings.Contains(err.Error(), reason) {
			t.Errorf("got %v, want an error with %q", err, reason)
		}
		if got := string(topics.document.Compact()); got != oneTopic {
			t.Errorf("%s: the table has become %s", reason, got)
		}
	}
}

func TestAFullTableTakesOnlyChanges(t *testing.T) {
	groups, err := OpenGroups(configFor(dirWith(t, simfs.New(1), "subscriptionGroup.json", `{"subscriptionGroupTable":{"a":{}}}`)))
	must(t, err)
	groups.limit = func(string) int { return 2 }
	must(t, set(groups, "b", NewGroup("b")))
	if err := set(groups, "c", NewGroup("c")); err == nil || !strings.Contains(err.Error(), "2 groups, which is the limit") {
		t.Errorf("a third group: %v", err)
	}
	must(t, set(groups, "b", NewGroup("b")))
	must(t, groups.Edit(func(e *Edit[Group]) error { e.Delete("a"); e.Add("c", NewGroup("c")); return nil }))
}

// Each call that a save makes fails in turn, and then the power does.
func TestAFailedSaveChangesNothing(t *testing.T) {
	for failing, failed := 1, true; failed; failing++ {
		disk, calls, told := simfs.New(uint64(failing)), 0, false
		dir := dirWith(t, disk, "topics.json", oneTopic)
		dir.FS.(*simfs.Process).Kill()
		process := disk.Start(func(c simfs.Call) error {
			if c.Op.Changes() && c.Op != simfs.OpOpen {
				if calls++; calls == failing {
					return syscall.EIO
				}
			}
			return nil
		})
		dir.FS = process
		config := configFor(dir)
		config.Changed = func([]string) { told = true }
		topics, err := OpenTopics(config)
		must(t, err)
		err = set(topics, "new", NewTopic("new", 1))
		_, seen := topics.Get("new")
		if failed = calls >= failing; failed != errors.Is(err, syscall.EIO) || seen == failed || told == failed {
			t.Fatalf("call %d of %d fails: error %v, seen %t, told %t", failing, calls, err, seen, told)
		} else if got := string(topics.document.Compact()); failed && got != oneTopic {
			t.Fatalf("call %d fails: the table has become %s", failing, got)
		}

		process.Kill()
		disk.CutPower()
		dir.FS = disk.Start(nil)
		entries, _ := topicsIn(t, dir).Select(nil)
		if entries["orders"].ReadQueues != 2 || failed != (entries["new"].ReadQueues != 1) {
			t.Fatalf("call %d fails: the power cut leaves %v", failing, entries)
		}
	}
}

func TestAWrongTypeNamesTheFileAndTheEntry(t *testing.T) {
	_, err := OpenTopics(configFor(dirWith(t, simfs.New(1), "topics.json", `{"topicConfigTable":{"orders":{"perm":"rw"}}}`)))
	if err == nil || !strings.Contains(err.Error(), "topics.json: topic orders") {
		t.Errorf("got %v", err)
	}
}

func TestReplaceTakesOnlyAWholeTable(t *testing.T) {
	dir := dirWith(t, simfs.New(1), "topics.json", oneTopic)
	replace := func(text string) error {
		document, err := jsonfile.Parse([]byte(text))
		must(t, err)
		_, err = topicsIn(t, dir).Replace(document)
		return err
	}
	if err := replace(`{"dataVersion":{"counter":9}}`); err == nil || topicsIn(t, dir).Entry("orders") == nil {
		t.Errorf("a document without topics: %v", err)
	}
	const theirs = `{"dataVersion":{"counter":9},"topicConfigTable":{"other":{}}}`
	must(t, replace(theirs))
	if got := string(topicsIn(t, dir).document.Compact()); got != theirs {
		t.Errorf("the file holds %s", got)
	}
}

func TestReplaceLeavesOutWhatIsNotSupported(t *testing.T) {
	dir := dirWith(t, simfs.New(1), "topics.json", oneTopic)
	document, err := jsonfile.Parse([]byte(`{"topicConfigTable":{"plain":{},"latest":{"attributes":{"cleanup.policy":"COMPACTION"}}}}`))
	must(t, err)
	leftOut, err := topicsIn(t, dir).Replace(document)
	must(t, err)
	if got := string(topicsIn(t, dir).document.Compact()); got != `{"topicConfigTable":{"plain":{}}}` || !strings.Contains(fmt.Sprint(leftOut), "topic latest") {
		t.Errorf("the file holds %s, without %v", got, leftOut)
	}
}

func TestAnEditWritesOnlyWhatItTouches(t *testing.T) {
	dir := dirWith(t, simfs.New(1), "topics.json", oneTopic)
	topics := topicsIn(t, dir)
	must(t, topics.Rewrite(func(e *Edit[Topic]) error {
		for i := range 1000 {
			e.Add(fmt.Sprint("t", i), NewTopic(fmt.Sprint("t", i), 1))
		}
		return nil
	}))
	file := func() string {
		data, err := vfs.ReadFile(dir.FS, topics.path(), 1<<20)
		must(t, err)
		return string(data)
	}
	before := file()
	must(t, set(topics, "new", NewTopic("new", 1)))
	must(t, topics.Edit(func(e *Edit[Topic]) error { e.Delete("t7"); return nil }))
	if size := topics.journal.Size(); file() != before || size > 1000 {
		t.Errorf("the file has been written, or the journal has %d bytes", size)
	}
	must(t, topics.Save())
	left, err := journal.Read(dir, journal.TopicsFile)
	if after := file(); left != nil || err != nil || !strings.Contains(after, `"new"`) || strings.Contains(after, `"t7"`) {
		t.Errorf("after a save, the journal is %v, %v, or the file lacks its changes", left, err)
	}
}

func TestRetryAndDeadLetterTopicsHaveRoomOfTheirOwn(t *testing.T) {
	topics := topicsIn(t, dirWith(t, simfs.New(1), "topics.json", oneTopic))
	for name, want := range map[string]error{"plain": ErrFull, "%RETRY%g": nil, "%DLQ%g": nil} {
		if err := topics.checkRoom(name, MaxTopics); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", name, err, want)
		}
	}
}

func TestAGroupsBarsGoWithIt(t *testing.T) {
	groups, err := OpenGroups(configFor(dirWith(t, simfs.New(1), "subscriptionGroup.json",
		`{"subscriptionGroupTable":{"g":{}},"forbiddenTable":{"g":{"read":4,"written":2}}}`)))
	must(t, err)
	if !Forbidden(groups, "g", "read") || Forbidden(groups, "g", "written") || Forbidden(groups, "other", "read") {
		t.Error("the wrong topics are barred")
	}
	must(t, groups.Edit(func(e *Edit[Group]) error { e.Delete("g"); return nil }))
	if Forbidden(groups, "g", "read") {
		t.Error("a new group of that name would be barred")
	}
}
