package grpc

import (
	"bytes"
	"fmt"
	"io"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zlib"
	"google.golang.org/protobuf/proto"

	"github.com/silo/silo/internal/record"
	pb "github.com/silo/silo/internal/server/grpc/rocketmqpb"
	"github.com/silo/silo/internal/server/inflate"
)

// This file takes compressed bodies from one protocol to the other. Classic clients know
// zlib, LZ4 and Zstandard, and the gRPC protocol only gzip.

const (
	// maxExpandedBytes bounds an expanded body, unless maxMessageSize is larger.
	maxExpandedBytes = 16 << 20
	// These are about the memory of a codec's state. LZ4 and Zstandard work in larger blocks.
	inflaterBytes, deflaterBytes, blockCodecBytes = 256 << 10, 2 << 20, 8 << 20
)

var expanders = sync.Pool{New: func() any { return new(inflate.Expander) }}

func (s *service) expansionLimit() int { return max(maxExpandedBytes, s.Core.MaxBodyBytes()) }

func decoderBytes(sysFlag int32) int {
	if codec := sysFlag & record.CodecMask; codec == record.CodecLZ4 || codec == record.CodecZstd {
		return blockCodecBytes
	}
	return inflaterBytes
}

// measure checks a compressed body, and returns it ready to be expanded.
func (s *service) measure(e *inflate.Expander, stored []byte, sysFlag int32) (inflate.Body, error) {
	body, _, err := e.Expand(stored, sysFlag)
	if limit := s.expansionLimit(); err == nil && body.Size > limit {
		err = fmt.Errorf("the body expands to %d bytes, and the limit is %d", body.Size, limit)
	}
	return body, err
}

// expand returns a compressed record's body as its producer gave it. If there is a problem
// with the body, it returns the stored bytes, so that the message does not block others.
func (c *call) expand(r record.Record, held int) (expanded []byte, problem, err error) {
	held += decoderBytes(r.SysFlag())
	if err := c.transport.Reserve(held); err != nil {
		return nil, nil, err
	}
	e := expanders.Get().(*inflate.Expander)
	defer expanders.Put(e)
	body, problem := c.measure(e, r.Body(), r.SysFlag())
	if problem != nil {
		return r.Body(), problem, nil
	}
	if err := c.transport.Reserve(held + 2*body.Size); err != nil { // once more for its encoding
		return nil, nil, err
	}
	expanded = make([]byte, 0, body.Size)
	for piece := range body.Pieces {
		expanded = append(expanded, piece...)
	}
	return expanded, nil, nil
}

// storable returns a body that a producer has labelled GZIP in a form that every consumer
// can read, and its sysFlag. Some clients give other codecs that label, so the first bytes decide.
func (c *call) storable(body []byte) (_ []byte, sysFlag int32, err error) {
	sysFlag = record.FlagCompressed
	switch limit := c.expansionLimit(); {
	case c.expandedBytes > limit:
		return nil, 0, refuse(pb.Code_PAYLOAD_TOO_LARGE, "the bodies of the call expand to more than %d bytes; send fewer at once", limit)
	case bytes.HasPrefix(body, []byte("\x1f\x8b")):
		body, err = c.gzipToZlib(body)
		return body, sysFlag | record.CodecZlib, err
	case bytes.HasPrefix(body, []byte("\x04\x22\x4d\x18")):
		sysFlag |= record.CodecLZ4
	case bytes.HasPrefix(body, []byte("\x28\xb5\x2f\xfd")):
		sysFlag |= record.CodecZstd
	default:
		sysFlag |= record.CodecZlib
	}
	if err := c.transport.Reserve(decoderBytes(sysFlag)); err != nil {
		return nil, 0, err
	}
	e := expanders.Get().(*inflate.Expander)
	defer expanders.Put(e)
	measured, err := c.measure(e, body, sysFlag)
	if err != nil {
		return nil, 0, corrupted(err)
	}
	c.expandedBytes += measured.Size
	return body, sysFlag, nil
}

func corrupted(cause error) error {
	return refuse(pb.Code_MESSAGE_CORRUPTED, "the body's encoding is GZIP, and no consumer could read it: %v", cause)
}

func (c *call) gzipToZlib(body []byte) ([]byte, error) {
	if err := c.transport.Reserve(deflaterBytes + 2*len(body)); err != nil {
		return nil, err
	}
	source, err := gzip.NewReader(bytes.NewReader(body))
	if err != nil {
		return nil, corrupted(err)
	}
	var out bytes.Buffer
	deflater, limit := zlib.NewWriter(&out), int64(c.expansionLimit())
	size, err := io.Copy(deflater, io.LimitReader(source, limit+1))
	if err != nil {
		return nil, corrupted(err)
	} else if size > limit {
		return nil, refuse(pb.Code_MESSAGE_BODY_TOO_LARGE, "the body expands to more than %d bytes, which is the limit; shorten it", limit)
	}
	c.expandedBytes += int(size)
	err = deflater.Close()
	return out.Bytes(), err
}

// nodeLimit is the largest response that the Node.js client reads. It has no setting for
// that, and drops a whole batch for one message that is larger.
const nodeLimit = 4 << 20

// fitsClient reports whether the client can read a message. It compresses the body if only that makes it fit.
func (c *call) fitsClient(m *pb.Message) bool {
	const envelopeBytes = 256 // a check-back's id, and the response's own fields
	fits := func() bool { return proto.Size(m)+envelopeBytes <= nodeLimit }
	if len(m.Body) < nodeLimit/2 || !c.isNode() || fits() {
		return true
	}
	var out bytes.Buffer
	deflater := gzip.NewWriter(&out)
	_, _ = deflater.Write(m.Body) // a buffer takes all
	_ = deflater.Close()
	m.Body, m.SystemProperties.BodyEncoding, m.SystemProperties.BodyDigest = out.Bytes(), pb.Encoding_GZIP, digestOf(out.Bytes())
	return fits()
}

// isNode reports whether the client is the one for Node.js, which gives its language as HTTP.
func (c *call) isNode() bool {
	language := c.transport.Header("x-mq-language")
	return language == "HTTP" || language == "NODE_JS"
}
