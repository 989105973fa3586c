package silo_test

import (
	"context"
	"maps"
	"path"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
	"unsafe"
	"weak"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/test/simfs"
	st "github.com/silo/silo/internal/test/storetest"
	"github.com/silo/silo/internal/vfs"
)

// snapshot is everything that a refused call must leave unchanged.
type snapshot struct {
	Files    map[string]string
	Queues   []silo.QueueRange
	Appended silo.LogOffset
	Counted  []string
}

func snapshotOf(r *st.Rig) snapshot {
	r.T.Helper()
	stats := r.Stats()
	found := snapshot{Files: map[string]string{}, Queues: r.Queues(), Appended: stats.Appended}
	found.Counted = slices.Concat(slices.Sorted(maps.Keys(stats.PutsByTopic)), slices.Sorted(maps.Keys(stats.GetsByTopic)))
	var walk func(dir string)
	walk = func(dir string) {
		entries, err := vfs.List(r.FS, path.Join(st.RigDir, dir))
		st.Must(r.T, err)
		for _, entry := range entries {
			if name := path.Join(dir, entry.Name); entry.IsDir {
				found.Files[name] = "directory"
				walk(name)
			} else {
				found.Files[name] = r.ReadFile(name)
			}
		}
	}
	walk(".")
	return found
}

func TestARefusedCallChangesNothing(t *testing.T) {
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	fresh := silo.Queue{Topic: "fresh"}
	for name, c := range map[string]struct {
		arrange func(*st.Rig)
		ctx     context.Context
		topic   string
		want    error
	}{
		"invalid":   {func(*st.Rig) {}, context.Background(), "no such", silo.ErrInvalid},
		"cancelled": {func(*st.Rig) {}, cancelled, fresh.Topic, context.Canceled},
		"replica": {func(r *st.Rig) {
			st.Must(r.T, r.SetReplication(r.T.Context(), silo.Replication{Role: silo.RoleReplica}))
		}, context.Background(), fresh.Topic, silo.ErrReadOnly},
		"disk guard":  {func(r *st.Rig) { r.Disk.SetCapacity(r.UsedBytes()) }, context.Background(), fresh.Topic, silo.ErrDiskFull},
		"no space":    {func(r *st.Rig) { r.FailCalls(simfs.OpResize, "", syscall.ENOSPC) }, context.Background(), fresh.Topic, silo.ErrDiskFull},
		"descriptors": {func(r *st.Rig) { r.ExhaustDescriptorsAt(0) }, context.Background(), fresh.Topic, syscall.EMFILE},
	} {
		for mode, flush := range st.FlushModes {
			t.Run(name+"/"+mode, func(t *testing.T) {
				st.InRig(t, st.SmallOptions(flush), func(t *testing.T, r *st.Rig) {
					// No space is reserved just after Open, so any append needs the
					// disk.
					r.Fill(st.Orders, st.PerSegment)
					r.Stop()
					r.Open()
					c.arrange(r)
					r.Advance(time.Minute)
					before := snapshotOf(r)

					m := st.NthMessage(silo.Queue{Topic: c.topic}, 0)
					delayed := m
					delayed.DelayLevel = 1
					st.WantError(t, st.ErrorOf(r.Put(c.ctx, m)), c.want)
					st.WantError(t, st.ErrorOf(r.Put(c.ctx, delayed)), c.want)
					st.WantError(t, st.ErrorOf(r.PutBatch(c.ctx, []silo.Message{st.NthMessage(fresh, 0), m})), c.want)
					st.WantError(t, r.DeleteTopic(c.ctx, c.topic), c.want)
					st.Must(t, st.ErrorOf(r.Get(t.Context(), fresh, 0, &silo.GetOptions{Wait: time.Second})))
					st.WantError(t, st.ErrorOf(r.Get(t.Context(), fresh, 1, nil)), silo.ErrNotFound)

					r.SetHook(nil)
					r.Advance(time.Minute)
					st.WantEqual(t, "the store's state", snapshotOf(r), before)
					r.Disk.SetCapacity(1 << 30)
				})
			})
		}
	}
}

func TestBadMessagesTakeNoOffset(t *testing.T) {
	topic := func(name string) silo.Message { return silo.Message{Queue: silo.Queue{Topic: name}} }
	property := func(name, value string) silo.Message {
		return silo.Message{Queue: st.Orders, Properties: map[string]string{name: value}}
	}
	store := st.OpenStore(t, t.TempDir(), st.SmallOptions(silo.FlushSync))
	first := st.MustPut(t, store, topic("orders"))
	for _, c := range []struct {
		wantText string
		message  silo.Message
		want     error
	}{
		{"topic is empty", topic(""), silo.ErrInvalid},
		{`"a/b" is illegal`, topic("a/b"), silo.ErrInvalid},
		{"shorten it to 127", topic(strings.Repeat("a", 128)), silo.ErrInvalid},
		{"shorten it to 255", topic("%RETRY%" + strings.Repeat("a", 249)), silo.ErrInvalid},
		{"DelayLevel", topic("SCHEDULE_TOPIC_XXXX"), silo.ErrInvalid},
		{"timers", topic("rmq_sys_wheel_timer"), silo.ErrUnsupported},
		{"LMQ", topic("%LMQ%a"), silo.ErrUnsupported},
		{"queue id", silo.Message{Queue: silo.Queue{Topic: "a", ID: -1}}, silo.ErrInvalid},
		{"maxMessageSize", silo.Message{Queue: st.Orders, Body: make([]byte, 4<<20+1)}, silo.ErrInvalid},
		{"one log segment", silo.Message{Queue: st.Orders, Body: make([]byte, st.SmallSegment)}, silo.ErrInvalid},
		{"the tag", silo.Message{Queue: st.Orders, Tag: "a\x02"}, silo.ErrInvalid},
		{"a space", silo.Message{Queue: st.Orders, Keys: []string{"a b"}}, silo.ErrInvalid},
		{"delay level", silo.Message{Queue: st.Orders, DelayLevel: -1}, silo.ErrInvalid},
		{"inner batch", silo.Message{Queue: st.Orders, SysFlag: 0x80}, silo.ErrUnsupported},
		{"room for 32767", property("a", strings.Repeat("x", 32767)), silo.ErrInvalid},
		{"0x01", property("a\x01", "b"), silo.ErrInvalid},
		{"0x02", property("a", "b\x02"), silo.ErrInvalid},
		{"is empty", property("a", ""), silo.ErrInvalid},
		{"UTF-8", property("a", "\xff"), silo.ErrInvalid},
		{"TAGS", property("TAGS", "a"), silo.ErrInvalid},
	} {
		t.Run(c.wantText, func(t *testing.T) {
			st.WantError(t, st.ErrorOf(store.Put(t.Context(), c.message)), c.want, c.wantText)
			st.WantError(t, st.ErrorOf(store.PutBatch(t.Context(), []silo.Message{topic("new"), c.message})), c.want, c.wantText, "message 2")
		})
	}
	st.WantEqual(t, "next log offset", int(st.MustPut(t, store, topic("orders")).LogOffset), first.Size)
	st.WantEqual(t, "queues", store.Queues(), []silo.QueueRange{{Queue: st.Orders, Range: silo.Range{Max: 2}}})
}

func TestAsyncPutAllocatesNothing(t *testing.T) {
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Skip("the race detector empties pools at random")
	}
	store := st.OpenStore(t, t.TempDir(), &silo.Options{Flush: silo.FlushAsync, SegmentBytes: 8 << 20, IndexSlots: 1000, IndexEntries: 8000})
	ctx, m := t.Context(), silo.Message{Queue: st.Orders, Tag: "paid", Keys: []string{"order-17"}, Body: make([]byte, 1024)}
	for _, m.Properties = range []map[string]string{nil, {"colour": "blue", "size": "9"}} {
		st.WantEqual(t, "allocations", testing.AllocsPerRun(2000, func() {
			if _, err := store.Put(ctx, m); err != nil {
				t.Fatal(err)
			}
		}), 0)
	}
}

func TestAPutDoesNotKeepThePropertiesAlive(t *testing.T) {
	store := st.OpenStore(t, t.TempDir(), st.SmallOptions(silo.FlushAsync))
	value := strings.Repeat("v", 100)
	kept := weak.Make(unsafe.StringData(value))
	st.Must(t, st.ErrorOf(store.Put(t.Context(), silo.Message{Queue: st.Orders, Properties: map[string]string{"a": value}})))
	runtime.GC() // once only, because the second would empty the pools
	if kept.Value() != nil {
		t.Error("the value is still in memory")
	}
}
