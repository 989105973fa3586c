package record

// IsV2 reports whether the record's topic is too long for RocketMQ before 5.1.
func (r Record) IsV2() bool { return be.Uint32(r[atMagic:]) == MagicV2 }

// AppendV1 appends a copy of the record that any client can decode. The copy has the given
// topic, truncated to fit. It is only for sending: its whole-record CRC is invalid.
func (r Record) AppendV1(dst, topic []byte) []byte {
	start := len(dst)
	_, bodyEnd := r.bodySpan()
	topic = topic[:min(len(topic), maxTopicBytes)]
	dst = append(append(append(dst, r[:bodyEnd]...), byte(len(topic))), topic...)
	dst = append(dst, r[len(r)-len(r.Properties())-2:]...)
	be.PutUint32(dst[start:], uint32(len(dst)-start))
	be.PutUint32(dst[start+atMagic:], MagicV1)
	return dst
}

// AppendWith is like AppendV1, and gives the copy other properties, which must fit a record.
func (r Record) AppendWith(dst, topic []byte, properties Properties) []byte {
	start := len(dst)
	dst = r.AppendV1(dst, topic)
	dst = be.AppendUint16(dst[:len(dst)-len(r.Properties())-2], uint16(len(properties)))
	dst = append(dst, properties...)
	be.PutUint32(dst[start:], uint32(len(dst)-start))
	return dst
}

// SetReconsumeTimes changes a copy that is only for sending: its whole-record CRC becomes invalid.
func (r Record) SetReconsumeTimes(n int32) { be.PutUint32(r[r.reconsumeAt():], uint32(n)) }
