package sim

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/jsonfile"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/checkpoint"
	"github.com/silo/silo/internal/store/segment"
	"github.com/silo/silo/internal/vfs"
)

// This file is a small model of how RocketMQ 5 starts its timers. The interop tests try the real one.

const (
	timerLogDir, timerCheckFile, wheelFile = "timerlog", "config/timercheck", "timerwheel"
	unitBytes, blankBytes                  = 52, 16
)

// timerCheck is the start of config/timercheck.
type timerCheck struct{ ReadTime, Flushed, QueueOffset, MasterOffset int64 }

// A unit is a timer in the timer log.
type unit struct {
	Size       int32
	Previous   int64 // the position of the slot's previous unit
	Flags      int32
	Written    int64
	Delay      int32
	LogOffset  silo.LogOffset
	RecordSize int32
	TopicHash  int32
	_          int64
}

func (u unit) slot() int64 { return (u.Written + int64(u.Delay)) / 1000 * 1000 }
func (u unit) rolls() bool { return u.Flags&2 != 0 }

// readUnits returns the units by their positions, and those positions in order.
func readUnits(home checkpoint.Dir) (units map[int64]unit, positions []int64, err error) {
	files, _, err := segment.List(home.FS, home.Join(timerLogDir))
	units = map[int64]unit{}
	for _, file := range files {
		data := make([]byte, min(file.Length, 200*unitBytes))
		err = errors.Join(err, vfs.With(home.FS, file.Path, vfs.ReadOnly, func(f vfs.File) error { return vfs.ReadPadded(f, data, 0) }))
		for at := 0; at+unitBytes+blankBytes <= len(data) && binary.BigEndian.Uint32(data[at:]) == unitBytes; at += unitBytes {
			var u unit
			_, _ = binary.Decode(data[at:], binary.BigEndian, &u) // there are enough bytes
			units[file.Start+int64(at)], positions = u, append(positions, file.Start+int64(at))
		}
	}
	return units, positions, err
}

// rocketMQFires returns the slots in which RocketMQ would fire each record of the timer queue, by its log offset.
func rocketMQFires(home checkpoint.Dir, queue []silo.Record, now time.Time) (map[silo.LogOffset][]int64, error) {
	var check timerCheck
	units, positions, err := readUnits(home)
	if err := errors.Join(err, home.ReadFields(timerCheckFile, &check)); err != nil {
		return nil, err
	}
	recordOf := func(u unit) (silo.Record, bool) {
		i := slices.IndexFunc(queue, func(r silo.Record) bool { return r.LogOffset == u.LogOffset && len(r.Bytes()) == int(u.RecordSize) })
		if i < 0 {
			return silo.Record{}, false
		}
		return queue[i], true
	}

	// The wheel is rebuilt with each slot's last unit, which is chained to the others.
	wheel, fires := map[int64]int64{}, map[silo.LogOffset][]int64{}
	for _, position := range positions {
		wheel[units[position].slot()] = position
	}
	for slot, position := range wheel {
		// A hand-back that could not read a timer has the read time 0, which RocketMQ moves up.
		if slot < max(check.ReadTime, 1) || slot > now.Add(7*day).UnixMilli() {
			continue
		}
		for u, found := units[position]; found; u, found = units[position] {
			if r, exists := recordOf(u); exists && u.rolls() {
				fires[r.LogOffset] = append(fires[r.LogOffset], slotOf(r))
			} else if exists {
				fires[r.LogOffset] = append(fires[r.LogOffset], slot)
			}
			if u.Previous >= position {
				break
			}
			position = u.Previous
		}
	}

	resume := min(check.QueueOffset, check.MasterOffset)
	if len(positions) > 0 {
		if last, exists := recordOf(units[positions[len(positions)-1]]); exists {
			resume = min(int64(last.QueueOffset)+1, check.MasterOffset)
		}
	}
	for _, r := range queue {
		if int64(r.QueueOffset) >= resume && r.Property("TIMER_DEL_UNIQKEY") == "" {
			fires[r.LogOffset] = append(fires[r.LogOffset], slotOf(r))
		}
	}
	return fires, nil
}

func slotOf(r silo.Record) int64 { return millisIn(r, "TIMER_OUT_MS").UnixMilli() }

func timerQueueOf(log *shown) []silo.Record {
	return slices.DeleteFunc(slices.Clone(log.all), func(r silo.Record) bool { return r.Queue.Topic != record.TimerTopic })
}

// checkHandBack requires that RocketMQ would lose no timer. After a clean stop it must also
// fire no other, and its consumer offsets must skip no job that is owed.
func (m *model) checkHandBack(home checkpoint.Dir, log *shown, clean bool) error {
	queue := timerQueueOf(log)
	fires, err := rocketMQFires(home, queue, m.now())
	if err != nil {
		return err
	}
	for _, r := range queue {
		var want bounds
		slots, early := fires[r.LogOffset], false
		if t := m.timers[r.QueueOffset]; t != nil {
			want.add(t.duty)
			// A slot fires when its second has ended.
			early = t.duty == owed && len(slots) > 0 && time.UnixMilli(slices.Min(slots)+1000).Before(t.due)
		}
		if n := int64(len(slots)); early || n < want.least || clean && n > want.most {
			return fmt.Errorf("RocketMQ would fire %v, at log offset %d, in the slots %v, and the model has %v", r.Keys(), r.LogOffset, slots, m.timers[r.QueueOffset])
		}
	}
	if !clean {
		return nil
	}
	saved, _, err := jsonfile.Load(home.FS, home.Join(checkpoint.ConfigDir, "consumerOffset.json"))
	if err != nil {
		return err
	}
	return m.eachOwed(log.start, func(r *reader, j *job) error {
		next, _ := saved.Object("offsetTable").Object(j.Queue.Topic + "@" + r.group).Int(strconv.Itoa(j.Queue.ID))
		if int64(j.QueueOffset) < next && !m.committedPast(r, j) {
			return fmt.Errorf("RocketMQ would start at offset %d, and skip %v", next, j)
		}
		return nil
	})
}

// shortenTimerLog gives the timer log files of a few units, as mappedFileSizeTimerLog can.
func shortenTimerLog(home checkpoint.Dir, units int64) error {
	if err := vfs.MkdirAll(home.FS, home.Join(timerLogDir)); err != nil {
		return err
	}
	return vfs.With(home.FS, home.Join(timerLogDir, segment.Name(0)), vfs.Create, func(file vfs.File) error { return file.Truncate(units*unitBytes + blankBytes) })
}
