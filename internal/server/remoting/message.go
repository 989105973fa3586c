package remoting

import (
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/server/remoting/wire"
)

// longTopicVersion is that of RocketMQ 5.1.0, whose Java client is the first to decode
// records with a topic of over 127 bytes.
const longTopicVersion = 433

// appendRecord appends a record in a form that a client can decode. Only the retry and
// dead-letter topics of a long group name are too long for some clients. Those get the
// message under its original topic, which is how their consumers would show it anyway.
func appendRecord(out []byte, r record.Record, language string, version int32) []byte {
	if !r.IsV2() || language == "JAVA" && version >= longTopicVersion {
		return append(out, r...)
	}
	if original := r.Properties().Get(core.PropertyRetryTopic); len(original) > 0 {
		return r.AppendV1(out, original)
	}
	return r.AppendV1(out, r.Topic())
}

// encodeRecords returns a response's body in the request's buffer.
func encodeRecords(r *wire.Request, records []record.Record) []byte {
	size := 0
	for _, m := range records {
		size += len(m)
	}
	body := r.Buffer(size)
	for _, m := range records {
		body = appendRecord(body, m, r.Language, r.Version)
	}
	return body
}
