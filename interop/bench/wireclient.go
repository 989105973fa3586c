package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"time"

	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/remoting/wire"
	"github.com/silo/silo/internal/socket"
)

const (
	wireGroup     = topic + "-group"
	wireBodyBytes = 1024
)

var be = binary.BigEndian

// A wireClient is one connection to a broker, with one request in flight. It sends what the Java
// client sends, with JSON headers. It shares the broker's cores, so it does as little as it can:
// it allocates nothing, and reads only the fields that it needs.
type wireClient struct {
	conn     net.Conn
	stop     func() bool
	opaque   int64
	frame    []byte // the request
	response []byte
	body     []byte // of each message; it starts with the time at which the message was due
}

// dialWire connects to a broker. The end of ctx closes the connection.
func dialWire(ctx context.Context, address string) (*wireClient, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	return &wireClient{conn: socket.Direct(conn), stop: stop, body: randomBytes(wireBodyBytes)}, nil
}

func (c *wireClient) close() {
	c.stop()
	_ = c.conn.Close() // nothing is in flight
}

// begin starts a request with fields that are JSON members, and end finishes its header.
func (c *wireClient) begin(code wire.Code, fields string) {
	c.frame = append(c.frame[:0], "\x00\x00\x00\x00\x00\x00\x00\x00"+`{"code":`...)
	c.frame = append(strconv.AppendInt(c.frame, int64(code), 10), `,"extFields":{`...)
	c.frame = append(c.frame, fields...)
}

func (c *wireClient) number(name string, value int64) {
	c.frame = append(append(append(c.frame, `,"`...), name...), `":"`...)
	c.frame = append(strconv.AppendInt(c.frame, value, 10), '"')
}

func (c *wireClient) end() {
	c.opaque++
	c.frame = strconv.AppendInt(append(c.frame, `},"flag":0,"language":"JAVA","opaque":`...), c.opaque, 10)
	c.frame = append(c.frame, `,"serializeTypeCurrentRPC":"JSON","version":479}`...)
	be.PutUint32(c.frame[4:], uint32(len(c.frame)-8))
}

// exchange sends the request. The response must have one of the codes, and is valid until the next one.
func (c *wireClient) exchange(codes ...wire.Code) (header, body []byte, err error) {
	be.PutUint32(c.frame, uint32(len(c.frame)-4))
	if _, err := c.conn.Write(c.frame); err != nil {
		return nil, nil, err
	}
	if c.response, err = readFrame(c.conn, c.response); err != nil {
		return nil, nil, err
	}
	header, body = splitFrame(c.response)
	if !slices.Contains(codes, wire.Code(numberAfter(header, `"code":`))) {
		return nil, nil, fmt.Errorf("the broker answers %s", header)
	}
	return header, body, nil
}

// readFrame reads the only frame that is on its way, and reuses buffer.
func readFrame(conn net.Conn, buffer []byte) ([]byte, error) {
	buffer = slices.Grow(buffer[:0], 4)
	got, err := io.ReadAtLeast(conn, buffer[:cap(buffer)], 4)
	if err != nil {
		return nil, err
	}
	size := 4 + int(be.Uint32(buffer[:4]))
	if size < max(got, 8) || size > wire.MaxFrameBytes {
		return nil, fmt.Errorf("got %d bytes for a frame of %d", got, size)
	}
	buffer = slices.Grow(buffer[:got], size-got)[:size]
	_, err = io.ReadFull(conn, buffer[got:])
	return buffer, err
}

func splitFrame(frame []byte) (header, body []byte) {
	end := 8 + be.Uint32(frame[4:])
	return frame[8:end], frame[end:]
}

// numberAfter returns -1 if header lacks the text.
func numberAfter(header []byte, text string) (n int64) {
	_, rest, found := bytes.Cut(header, []byte(text))
	if !found {
		return -1
	}
	for ; len(rest) > 0 && rest[0] >= '0' && rest[0] <= '9'; rest = rest[1:] {
		n = 10*n + int64(rest[0]-'0')
	}
	return n
}

func (c *wireClient) createTopic(name string, queues int) error {
	c.begin(wire.UpdateTopic, `"topic":"`+name+`","defaultTopic":"TBW102","perm":"6","order":"false","topicFilterType":"SINGLE_TAG"`)
	c.number("readQueueNums", int64(queues))
	c.number("writeQueueNums", int64(queues))
	c.end()
	_, _, err := c.exchange(wire.Success)
	return err
}

func (c *wireClient) maxOffset(q record.Queue) (int64, error) {
	c.begin(wire.MaxOffset, `"topic":"`+q.Topic+`"`)
	c.number("queueId", int64(q.ID))
	c.end()
	header, _, err := c.exchange(wire.Success)
	return numberAfter(header, `"offset":"`), err
}

// appendProperties appends those of a message, with the given ends of a name and of a pair.
func appendProperties(p []byte, number int, nameEnd, pairEnd string) []byte {
	add := func(name string) { p = append(append(append(p, pairEnd...), name...), nameEnd...) }
	p = strconv.AppendInt(append(append(append(p, "KEYS"...), nameEnd...), "key-"...), int64(number), 10)
	add("UNIQ_KEY")
	var id [8]byte
	be.PutUint64(id[:], uint64(number))
	p = hex.AppendEncode(append(p, "7F00000155AA18B4"...), id[:])
	add("WAIT")
	p = append(p, "true"...)
	add("TAGS")
	return append(append(p, tag...), pairEnd...)
}

// send sends count messages, which are numbered from first on: one by itself, and more as a batch.
func (c *wireClient) send(q record.Queue, first, count int, due time.Duration) error {
	code := wire.SendShort
	if count > 1 {
		code = wire.SendBatch
	}
	c.begin(code, `"a":"`+wireGroup+`","c":"TBW102","d":"4","f":"0","h":"0","j":"0","k":"false","n":"broker-a","b":"`)
	c.frame = append(append(c.frame, q.Topic...), `","m":"`...)
	c.frame = append(strconv.AppendBool(c.frame, count > 1), `","i":"`...)
	c.frame = append(appendProperties(c.frame, first, `\u0001`, `\u0002`), '"')
	c.number("e", int64(q.ID))
	c.number("g", time.Now().UnixMilli())
	c.end()

	be.PutUint64(c.body, uint64(due))
	if count == 1 {
		c.frame = append(c.frame, c.body...)
	}
	for i := 0; count > 1 && i < count; i++ {
		start := len(c.frame)
		c.frame = be.AppendUint32(append(c.frame, make([]byte, 16)...), uint32(len(c.body)))
		c.frame = append(append(c.frame, c.body...), 0, 0)
		properties := len(c.frame)
		c.frame = appendProperties(c.frame, first+i, "\x01", "\x02")
		be.PutUint16(c.frame[properties-2:], uint16(len(c.frame)-properties))
		be.PutUint32(c.frame[start:], uint32(len(c.frame)-start))
	}
	_, _, err := c.exchange(wire.Success)
	return err
}

// pull asks for a batch of messages, and waits at the queue's end. It passes the time at which each
// was due to got, and returns the next offset. The messages must have the offsets that it asked for.
func (c *wireClient) pull(q record.Queue, from int64, got func(due time.Duration)) (int64, error) {
	c.begin(wire.Pull, `"consumerGroup":"`+wireGroup+`","sysFlag":"6","commitOffset":"0","suspendTimeoutMillis":"15000",`+
		`"subscription":"*","subVersion":"0","expressionType":"TAG","maxMsgBytes":"262144","bname":"broker-a","topic":"`)
	c.frame = append(append(c.frame, q.Topic...), '"')
	c.number("queueId", int64(q.ID))
	c.number("queueOffset", from)
	c.number("maxMsgNums", batch)
	c.end()
	_, rest, err := c.exchange(wire.Success, wire.PullNotFound, wire.PullRetryImmediately)
	for ; err == nil && len(rest) > 0; from++ {
		r, err := record.Parse(rest)
		if err != nil || r.QueueOffset() != from || len(r.Body()) != len(c.body) {
			return from, errors.Join(fmt.Errorf("the response has no message %d of queue %s", from, q), err)
		}
		got(time.Duration(be.Uint64(r.Body())))
		rest = rest[len(r):]
	}
	return from, err
}
