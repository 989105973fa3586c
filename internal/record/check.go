package record

import (
	"bytes"
	"errors"
	"hash/crc32"
)

// The whole-record CRC, here called the seal, is a last property whose ten
// digits run from the least significant.
const (
	SealSize   = len(emptySeal)
	sealName   = propertyCRC + "\x01"
	sealDigits = 10
	emptySeal  = sealName + "0000000000\x02"
)

// Why a well-framed record is bad.
var (
	errOffset  = errors.New("the record names another log offset")
	errTopic   = errors.New("the record's topic or queue is illegal")
	ErrBodyCRC = errors.New("the body fails its CRC")
	ErrSeal    = errors.New("the record fails its whole-record CRC")
	ErrTorn    = errors.New("the record's properties turn into zeros")
)

// CRCMask makes a CRC fit a Java int.
const CRCMask = 0x7FFFFFFF

// CRC is the checksum that RocketMQ uses everywhere.
func CRC(p []byte) uint32 { return crc32.ChecksumIEEE(p) & CRCMask }

// BodyOf returns where the body starts, and its CRC, from a head that Extent has passed.
func BodyOf(head []byte) (start int, crc uint32) {
	return Record(head).bodyAt(), be.Uint32(head[atBodyCRC:])
}

// putDigits works on both halves at once, since each digit waits for a division.
func putDigits(digits *[sealDigits]byte, value uint32) {
	const half = sealDigits / 2
	low, high := value%1e5, value/1e5
	for i := range half {
		digits[i], digits[half+i] = '0'+byte(low%10), '0'+byte(high%10)
		low, high = low/10, high/10
	}
}

// HasSeal reports whether the record ends in a whole-record CRC, right or wrong.
func (r Record) HasSeal() bool {
	return string(r[len(r)-SealSize:][:len(sealName)]) == sealName && r[len(r)-1] == pairEnd
}

// Sealed reports whether the record ends in a whole-record CRC that holds.
func (r Record) Sealed() bool {
	if !r.HasSeal() {
		return false
	}
	var value uint64
	for at := len(r) - 2; at >= len(r)-1-sealDigits; at-- {
		digit := r[at] - '0'
		if digit > 9 {
			return false
		}
		value = value*10 + uint64(digit)
	}
	return value == uint64(CRC(r[:len(r)-SealSize]))
}

// lostSector is a run of zeros that no property has, and any lost disk sector
// that lies mostly within the properties has.
var lostSector [256]byte

// Check says whether the record, found at logOffset, is intact, and whether a
// whole-record CRC vouches for every byte of it. Without one, only the body is
// protected. A wrong one is no error here, since RocketMQ copies stale ones
// into the messages that it retries and delays: the caller knows who encoded it.
func (r Record) Check(logOffset int64) (sealed bool, err error) {
	switch {
	case r.LogOffset() != logOffset:
		return false, errOffset
	case !StorableTopic(r.Topic()) || r.QueueID() < 0 || r.QueueOffset() < 0 || r.QueueOffset() > MaxQueueOffset:
		return false, errTopic
	case r.Sealed():
		return true, nil
	case len(r.Body()) > 0 && CRC(r.Body()) != be.Uint32(r[atBodyCRC:]):
		return false, ErrBodyCRC
	case bytes.Contains(r.Properties(), lostSector[:]):
		return false, ErrTorn
	}
	return false, nil
}

// MaxQueueOffset keeps the byte position of a queue entry within an int64.
const MaxQueueOffset = 1 << 58

// EndsInNUL reports whether the last byte of the properties is zero. If zeros
// follow the record too, its write was cut short.
func (r Record) EndsInNUL() bool { return r[len(r)-1] == 0 && len(r.Properties()) > 0 }
