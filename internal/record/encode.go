package record

import "net/netip"

// Draft is what a record holds before the log gives it a place.
type Draft struct {
	Queue          Queue
	Flag, SysFlag  int32
	BornTime       int64
	BornHost       netip.AddrPort
	StoreHost      netip.AddrPort
	ReconsumeTimes int32
	PreparedOffset int64
	Body           []byte
	Properties     Properties // each pair ends in its separator; no CRC among them
}

// Size returns the size of the record that Append makes of d.
func (d *Draft) Size() int {
	size := fixedSize + len(d.Body) + len(d.Queue.Topic) + len(d.Properties) + SealSize
	if len(d.Queue.Topic) > maxTopicBytes {
		size++
	}
	for _, host := range [...]netip.AddrPort{d.BornHost, d.StoreHost} {
		if isIPv6(host) {
			size += ipv6Extra
		}
	}
	return size
}

// Append encodes d, which the caller has validated, with room for the
// whole-record CRC. The record is complete once Seal has been called on it.
func Append(dst []byte, d *Draft) []byte { return appendRecord(dst, d, emptySeal) }

func appendRecord(dst []byte, d *Draft, seal string) []byte {
	start := len(dst)
	magic := uint32(MagicV1)
	if len(d.Queue.Topic) > maxTopicBytes {
		magic = MagicV2
	}
	sysFlag := d.SysFlag &^ (flagBornIPv6 | flagStoreIPv6)
	if isIPv6(d.BornHost) {
		sysFlag |= flagBornIPv6
	}
	if isIPv6(d.StoreHost) {
		sysFlag |= flagStoreIPv6
	}

	var head [atBornHost]byte
	be.PutUint32(head[atMagic:], magic)
	be.PutUint32(head[atBodyCRC:], CRC(d.Body))
	be.PutUint32(head[atQueueID:], uint32(d.Queue.ID))
	be.PutUint32(head[atFlag:], uint32(d.Flag))
	be.PutUint32(head[atSysFlag:], uint32(sysFlag))
	be.PutUint64(head[atBornTime:], uint64(d.BornTime))
	dst = appendHost(append(dst, head[:]...), d.BornHost)
	dst = appendHost(be.AppendUint64(dst, 0), d.StoreHost)
	dst = be.AppendUint32(dst, uint32(d.ReconsumeTimes))
	dst = be.AppendUint64(dst, uint64(d.PreparedOffset))
	dst = append(be.AppendUint32(dst, uint32(len(d.Body))), d.Body...)
	if magic == MagicV2 {
		dst = append(dst, 0)
	}
	dst = append(append(dst, byte(len(d.Queue.Topic))), d.Queue.Topic...)
	dst = be.AppendUint16(dst, uint16(len(d.Properties)+len(seal)))
	dst = append(append(dst, d.Properties...), seal...)
	be.PutUint32(dst[start:], uint32(len(dst)-start))
	return dst
}

// Seal gives a record from Append its place and time, and then its CRC.
func (r Record) Seal(queueOffset, logOffset, storeTime int64) {
	r.place(queueOffset, logOffset, storeTime)
	putDigits(r[len(r)-sealDigits-1:len(r)-1], CRC(r[:len(r)-SealSize]))
}

func (r Record) place(queueOffset, logOffset, storeTime int64) {
	be.PutUint64(r[atQueueOffset:], uint64(queueOffset))
	be.PutUint64(r[atLogOffset:], uint64(logOffset))
	be.PutUint64(r[r.storeTimeAt():], uint64(storeTime))
}

func isIPv6(host netip.AddrPort) bool { return host.Addr().Is6() && !host.Addr().Is4In6() }

// appendHost writes the zero host as 0.0.0.0:0.
func appendHost(dst []byte, host netip.AddrPort) []byte {
	address := host.Addr().As16()
	if isIPv6(host) {
		dst = append(dst, address[:12]...)
	}
	return be.AppendUint32(append(dst, address[12:]...), uint32(host.Port()))
}

// coverTopic is cut short in a cover that has no room for all of it.
const coverTopic = "SILO_LOST"

// Cover returns a record of exactly size bytes, MinSize or more, that stands
// in for damaged ones. It has the rollback type, so it gets no queue entry and
// no key.
func Cover(size int, logOffset, storeTime int64) Record {
	seal := emptySeal
	if size < MinSize+SealSize {
		seal = "" // only one of RocketMQ's records can have been this small
	}
	room := size - fixedSize - len(seal)
	topic := coverTopic[:min(room, len(coverTopic))]
	r := Record(appendRecord(nil, &Draft{
		Queue:    Queue{Topic: topic},
		SysFlag:  TransactionRollback,
		BornTime: storeTime,
		Body:     make([]byte, room-len(topic)),
	}, seal))
	if seal == "" {
		r.place(0, logOffset, storeTime)
	} else {
		r.Seal(0, logOffset, storeTime)
	}
	return r
}

// IsCover reports whether the record came from Cover.
func (r Record) IsCover() bool {
	if r.Indexed() {
		return false
	}
	topic := r.Topic()
	return string(topic) == coverTopic ||
		len(r.Body()) == 0 && len(topic) < len(coverTopic) && string(topic) == coverTopic[:len(topic)]
}
