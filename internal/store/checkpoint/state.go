package checkpoint

import (
	"math"
	"slices"
	"strings"

	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/consumequeue"
	"github.com/silo/silo/internal/store/keyindex"
	"github.com/silo/silo/internal/vfs"
)

// Sizes holds the sizes of a store's files.
type Sizes struct {
	Segment   int64
	QueueFile int64
	Index     keyindex.Geometry
}

// Tip is an end offset of the commit log, together with the last record before it.
type Tip struct {
	End  int64
	Last int64  // the record's offset, or NoRecord
	CRC  uint32 // the CRC of the whole record
	Time int64  // the record's store time
}

// NoRecord is the value of Tip.Last when no record is known.
const NoRecord = -1

// Unbounded ends the last span of State.Encoded while Silo may be appending.
const Unbounded = math.MaxInt64

// State is the contents of silo/state. It is written only after all the data that it
// describes is synced. Its slices are replaced, never changed in place.
type State struct {
	Sizes    Sizes
	Clean    bool // Silo closed the store, with nothing left unfinished
	LogStart int64
	// Swept equals LogStart, but lags behind it while expired files are being removed.
	Swept int64

	// LogDirs lists the last writer's log directories, unless it used only commitlog/. A
	// store can be moved, so these paths are hints for the operator and prove nothing.
	LogDirs []string
	// Reach is a log offset before which every segment's directory entry is durable. If
	// LogDirs is set, Reach advances before a segment gets its first record: past the mark,
	// nothing else distinguishes an unmounted disk from a write that never happened.
	Reach int64

	// Mark is the point up to which the log is synced. A bad record before it is damage, and
	// one after it is a torn tail. No file holds a queue entry or key of a record after the
	// mark, so cutting off a torn tail leaves no stale entries behind.
	Mark Tip
	// Ends holds the end, as of Mark, of each consume queue that has grown since Derived. If
	// a queue's last records are damaged, this is the only trace of their offsets.
	Ends []QueueEnd
	// Delivered holds the delay offsets as of Mark.
	Delivered Delivered
	// Derived is the point up to which the queues and the key index are synced. Queues and
	// Index describe them at that point.
	Derived Tip
	Queues  []consumequeue.Extent
	Index   []keyindex.File

	// Rebuilding is set when the queues and the index can't be trusted. Either they were
	// found broken, or recovery is changing them and Queues holds the intended result.
	Rebuilding bool
	// Unsure lists the parts of the log that recovery is overwriting. If it is interrupted,
	// reads of those parts may return bytes that are not on the disk.
	Unsure record.Spans

	Sharing Sharing
	// Controlled is set if the store belongs to a controller's group. The log is then known to be
	// confirmed up to Confirmed. That is the mark, unless a rebuild has moved the mark further.
	Controlled bool
	Confirmed  int64
	// Journal is set when silo/ may contain a journal, without which config/ is incomplete.
	Journal bool
	// Uses says which services have records in the log. It is recorded before the first one.
	Uses [record.ServiceCount]Use

	Encoded     record.Spans // the parts of the log that Silo encoded
	Deleted     []Deletion   // sorted by topic
	DelayLevels record.DelayLevels
	Delays      Delays
}

// Use describes the part of the log from which a service's state follows.
type Use struct {
	Used  bool
	Since int64 // a record boundary; earlier records don't count
	// Generation grows whenever records change their meaning: after RocketMQ has had the
	// directory, a repair has covered some, or a queue has been rewound. The state is then
	// made again from the log.
	Generation int64
}

// NextGeneration begins a new generation for each service that is used.
func (s *State) NextGeneration() {
	for i := range s.Uses {
		if s.Uses[i].Used {
			s.Uses[i].Generation++
		}
	}
}

// Sharing describes how much of the log other stores may have through replication.
type Sharing struct {
	Role Role
	// On a master, End is the furthest that a replica can have copied of this log. A replica
	// that is further ahead has bytes from a different history: from a tail that a crash cut
	// off here, or from the master that this store took over from. On a replica, End is where
	// the log ended when the store became a replica.
	End int64
}

// Role is the role that a store last had in replication.
type Role int

// The roles. The state file stores their numbers.
const (
	Unreplicated Role = iota
	Master
	Replica
)

// QueueEnd is the offset of a queue's next message.
type QueueEnd struct {
	Queue record.Queue
	Max   int64
}

// Deletion records that a topic's records before a log offset belong to no queue.
type Deletion struct {
	Topic  string
	Before int64
}

func (s *State) findDeletion(topic string) (int, bool) {
	return slices.BinarySearchFunc(s.Deleted, topic, func(d Deletion, topic string) int { return strings.Compare(d.Topic, topic) })
}

// DeletedBefore returns the log offset before which a topic's records are in no queue.
func (s *State) DeletedBefore(topic string) int64 {
	if i, found := s.findDeletion(topic); found {
		return s.Deleted[i].Before
	}
	return 0
}

// Delete records a deletion.
func (s *State) Delete(d Deletion) {
	i, found := s.findDeletion(d.Topic)
	s.Deleted = slices.Clone(s.Deleted)
	if found {
		s.Deleted[i] = d
	} else {
		s.Deleted = slices.Insert(s.Deleted, i, d)
	}
}

// Delivered holds the delay offsets: for each delay level from 1, the queue offset of the
// next message to deliver. It is replaced, never changed in place.
type Delivered []int64

// Of returns a level's offset.
func (d Delivered) Of(level int) int64 {
	if level > len(d) {
		return 0
	}
	return d[level-1]
}

// Set returns a copy in which the level's offset is next.
func (d Delivered) Set(level int, next int64) Delivered {
	if d.Of(level) == next {
		return d
	}
	changed := make(Delivered, max(len(d), level))
	copy(changed, d)
	changed[level-1] = next
	return changed
}

// With returns a copy in which the message in slot s counts as delivered.
func (d Delivered) With(s record.ScheduleSlot) Delivered {
	return d.Set(s.Level, max(d.Of(s.Level), s.Offset+1))
}

const maxStateBytes = 1 << 30

// ReadState returns the state, or nil if the file does not exist. It returns ErrBadState if
// the file is damaged.
func (d Dir) ReadState() (*State, error) {
	data, err := vfs.ReadFile(d.FS, d.Join(StateFile), maxStateBytes)
	if err != nil {
		return nil, vfs.IgnoreMissing(err)
	}
	return DecodeState(data)
}

// WriteState replaces the state, atomically and durably.
func (d Dir) WriteState(state State) error {
	return vfs.Replace(d.FS, d.Join(StateFile), EncodeState(state))
}
