// Package record encodes and decodes the records of RocketMQ's commit log.
// It does no I/O. docs/formats.md has the layout.
package record

import (
	"cmp"
	"encoding/binary"
	"errors"
	"math/bits"
	"net/netip"
	"strconv"
)

// The values of a record's second field.
const (
	MagicV1    = 0xDAA320A7
	MagicV2    = 0xDAA320AB // the topic's length takes two bytes
	MagicBlank = 0xCBD43194 // a blank: the rest of the segment is unused
)

const (
	// BlankSize is the size of a blank, the marker that ends a segment. Every record
	// leaves room for one.
	BlankSize = 8
	// MinSize is the size of a record with a one-byte topic and nothing else.
	MinSize = fixedSize + 1
	// MaxHeadSize is the largest size of a record's head: the fields before the body.
	MaxHeadSize = minHeadSize + 2*ipv6Extra

	minHeadSize = 88
	fixedSize   = 91
	ipv6Extra   = 12
)

// The bits of sysFlag.
const (
	FlagCompressed = 0x001

	TransactionMask     = 0x00C
	TransactionPrepared = 0x004
	TransactionCommit   = 0x008
	TransactionRollback = 0x00C

	flagBornIPv6   = 0x010
	flagStoreIPv6  = 0x020
	FlagInnerBatch = 0x080

	CodecMask = 0x700
	CodecLZ4  = 0x100
	CodecZstd = 0x200
	CodecZlib = 0x300 // 0 also means zlib
)

// Positions of the fields up to the first host. Later positions depend on the hosts' sizes.
const (
	atMagic       = 4
	atBodyCRC     = 8
	atQueueID     = 12
	atFlag        = 16
	atQueueOffset = 20
	atLogOffset   = 28
	atSysFlag     = 36
	atBornTime    = 40
	atBornHost    = 48
)

var be = binary.BigEndian

// Queue names a consume queue.
type Queue struct {
	Topic string
	ID    int
}

func (q Queue) String() string { return q.Topic + "/" + strconv.Itoa(q.ID) }

// Compare orders queues by topic, then id.
func (q Queue) Compare(other Queue) int {
	return cmp.Or(cmp.Compare(q.Topic, other.Topic), cmp.Compare(q.ID, other.ID))
}

// Record is the bytes of one record whose fields add up to its size, as returned by
// Parse or Append. Slices that its methods return point into those bytes.
type Record []byte

// Errors for bytes that are not a record.
var (
	ErrMagic  = errors.New("no record starts here")
	ErrSize   = errors.New("the record's size is impossible")
	ErrFields = errors.New("the record's fields do not add up to its size")
)

// Extent reads the head of a record, and returns the record's size and the position at
// which its body ends. head must hold MaxHeadSize bytes if that many are available.
// Extent accepts only a size that is within 33 KiB of the end of the body.
func Extent(head []byte) (size, bodyEnd int, err error) {
	if len(head) < BlankSize {
		return 0, 0, ErrSize
	}
	if magic := be.Uint32(head[atMagic:]); magic != MagicV1 && magic != MagicV2 {
		return 0, 0, ErrMagic
	}
	size = int(int32(be.Uint32(head)))
	if size < MinSize || len(head) < MinSize {
		return 0, 0, ErrSize
	}
	body := Record(head).bodyAt()
	if body > len(head) {
		return 0, 0, ErrFields
	}
	bodyEnd = body + int(be.Uint32(head[body-4:]))
	if rest := size - bodyEnd; rest < 4 || rest > 2+MaxRetryTopicBytes+2+MaxPropertiesBytes {
		return 0, 0, ErrFields
	}
	return size, bodyEnd, nil
}

// Parse returns the record at the start of p. It checks the framing only.
func Parse(p []byte) (Record, error) {
	size, bodyEnd, err := Extent(p)
	if err != nil {
		return nil, err
	}
	if size > len(p) {
		return nil, ErrSize
	}
	r := Record(p[:size:size])
	_, topicEnd := r.topicSpan(bodyEnd)
	if topicEnd < bodyEnd || topicEnd+2 > size || topicEnd+2+int(int16(be.Uint16(r[topicEnd:]))) != size {
		return nil, ErrFields
	}
	return r, nil
}

// IsBlank reports whether p starts with the blank of a segment in which left bytes remain.
func IsBlank(p []byte, left int64) bool {
	return len(p) >= BlankSize && be.Uint32(p[atMagic:]) == MagicBlank && int64(be.Uint32(p)) == left
}

// AppendBlank appends the blank that closes a segment in which left bytes remain.
func AppendBlank(dst []byte, left int64) []byte {
	return be.AppendUint32(be.AppendUint32(dst, uint32(left)), MagicBlank)
}

// NamesOffset reports whether head has a record's magic and the given log offset. It is
// a cheap test for where to resume after damage.
func NamesOffset(head []byte, offset int64) bool {
	if len(head) < atSysFlag {
		return false
	}
	magic := be.Uint32(head[atMagic:])
	return (magic == MagicV1 || magic == MagicV2) && Record(head).LogOffset() == offset
}

func (r Record) int32At(at int) int32 { return int32(be.Uint32(r[at:])) }
func (r Record) int64At(at int) int64 { return int64(be.Uint64(r[at:])) }

// ipv6Bytes returns how many extra bytes the hosts with the given flags take for being IPv6. It
// reads only sysFlag's low byte and has no branch, so that its callers are inlined.
func (r Record) ipv6Bytes(hosts byte) int { return ipv6Extra * bits.OnesCount8(r[atSysFlag+3]&hosts) }

func (r Record) storeTimeAt() int { return atBornHost + 8 + r.ipv6Bytes(flagBornIPv6) }
func (r Record) reconsumeAt() int { return r.bodyAt() - 16 }
func (r Record) bodyAt() int      { return minHeadSize + r.ipv6Bytes(flagBornIPv6|flagStoreIPv6) }

func (r Record) bodySpan() (start, end int) {
	start = r.bodyAt()
	return start, start + int(r.int32At(start-4))
}

// topicSpan reads the length as signed, as RocketMQ does.
func (r Record) topicSpan(bodyEnd int) (start, end int) {
	if be.Uint32(r[atMagic:]) == MagicV2 {
		return bodyEnd + 2, bodyEnd + 2 + max(int(int16(be.Uint16(r[bodyEnd:]))), -3)
	}
	return bodyEnd + 1, bodyEnd + 1 + max(int(int8(r[bodyEnd])), -2)
}

// QueueID returns the number of the record's queue within its topic.
func (r Record) QueueID() int { return int(r.int32At(atQueueID)) }

// Flag returns the flag that the application set.
func (r Record) Flag() int32 { return r.int32At(atFlag) }

// QueueOffset returns the record's offset in its queue.
func (r Record) QueueOffset() int64 { return r.int64At(atQueueOffset) }

// LogOffset returns the log offset that is stored in the record.
func (r Record) LogOffset() int64 { return r.int64At(atLogOffset) }

// SysFlag returns RocketMQ's flag bits.
func (r Record) SysFlag() int32 { return r.int32At(atSysFlag) }

// BornTime returns the producer's time in Unix milliseconds.
func (r Record) BornTime() int64 { return r.int64At(atBornTime) }

// StoreTime returns the store's time in Unix milliseconds.
func (r Record) StoreTime() int64 { return r.int64At(r.storeTimeAt()) }

// BornHost returns the producer's address.
func (r Record) BornHost() netip.AddrPort { return parseHost(r[atBornHost:r.storeTimeAt()]) }

// StoreHost returns the store's address.
func (r Record) StoreHost() netip.AddrPort { return parseHost(r[r.storeTimeAt()+8 : r.reconsumeAt()]) }

// ReconsumeTimes returns how often consumers have sent the message back.
func (r Record) ReconsumeTimes() int32 { return r.int32At(r.reconsumeAt()) }

// PreparedOffset returns the log offset of a committed message's half message.
func (r Record) PreparedOffset() int64 { return r.int64At(r.reconsumeAt() + 4) }

// Body returns the body as stored.
func (r Record) Body() []byte {
	start, end := r.bodySpan()
	return r[start:end:end]
}

// trailer returns the two fields that follow the body.
func (r Record) trailer() (topic []byte, properties Properties) {
	_, bodyEnd := r.bodySpan()
	start, end := r.topicSpan(bodyEnd)
	return r[start:end], Properties(r[end+2:])
}

// Topic returns the topic as stored.
func (r Record) Topic() []byte {
	topic, _ := r.trailer()
	return topic
}

// Properties returns the encoded properties.
func (r Record) Properties() Properties {
	_, properties := r.trailer()
	return properties
}

// Queue returns the record's queue. It allocates the topic.
func (r Record) Queue() Queue { return Queue{Topic: string(r.Topic()), ID: r.QueueID()} }

// In reports whether the record names q as its queue.
func (r Record) In(q Queue) bool { return r.QueueID() == q.ID && string(r.Topic()) == q.Topic }

// Destination returns the queue that a delayed message or a timer is bound for. ok is
// false if it names none, or one that only the store itself may append to.
func (r Record) Destination() (q Queue, ok bool) {
	var topic, number []byte
	var pair Properties
	for rest := r.Properties(); len(rest) > 0; {
		pair, rest = rest.cut()
		pair.pick(PropertyRealTopic, &topic)
		pair.pick(PropertyRealQueue, &number)
	}
	return ParseDestination(topic, number)
}

// ParseDestination is Destination for a caller that has the values of REAL_TOPIC and REAL_QID.
func ParseDestination(topic, number []byte) (q Queue, ok bool) {
	id, err := strconv.ParseUint(string(number), 10, 31)
	q = Queue{Topic: string(topic), ID: int(id)}
	return q, err == nil && StorableTopic(q.Topic) && q.Topic != ScheduleTopic && q.Topic != HalfTopic && q.Topic != TimerTopic
}

// Queued reports whether the record takes a queue offset and has a queue entry.
func (r Record) Queued() bool { return r.SysFlag()&TransactionPrepared == 0 }

// Indexed reports whether the record's keys go into the index.
func (r Record) Indexed() bool { return r.SysFlag()&TransactionMask != TransactionRollback }

func parseHost(p []byte) netip.AddrPort {
	address, _ := netip.AddrFromSlice(p[:len(p)-4])
	return netip.AddrPortFrom(address, uint16(be.Uint32(p[len(p)-4:])))
}
