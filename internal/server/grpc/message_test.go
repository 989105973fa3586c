package grpc

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"io"
	"math/rand/v2"
	"net/netip"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/silo/silo/internal/record"
	pb "github.com/silo/silo/internal/server/grpc/rocketmqpb"
	"github.com/silo/silo/internal/store/engine"
	"github.com/silo/silo/internal/test/coretest"
	st "github.com/silo/silo/internal/test/storetest"
)

func gzipped(s *pb.SystemProperties) { s.BodyEncoding = pb.Encoding_GZIP }

func compress(t *testing.T, codec, text string) []byte {
	var out bytes.Buffer
	var w io.WriteCloser
	var err error
	switch codec {
	case "gzip":
		w = gzip.NewWriter(&out)
	case "zlib":
		w, err = zlib.NewWriterLevel(&out, zlib.BestSpeed)
	case "lz4":
		w = lz4.NewWriter(&out)
	case "zstd":
		w, err = zstd.NewWriter(&out, zstd.WithEncoderConcurrency(1))
	}
	st.Must(t, err)
	st.Must(t, st.ErrorOf(io.WriteString(w, text)))
	st.Must(t, w.Close())
	return out.Bytes()
}

func TestAMessageIsStoredAsRocketMQStoresItAndComesBackWhole(t *testing.T) {
	inRig(t, coretest.Setup{}, func(t *testing.T, r *rig) {
		c, born := r.dial("c"), time.UnixMilli(1234567)
		given := &pb.SystemProperties{
			MessageId: "01AB", Tag: new("täg"), Keys: []string{"k1", "k2 k3", ""}, MessageGroup: new("group"),
			BornHost: "host", BornTimestamp: timestamppb.New(born), TraceContext: new("00-trace"),
		}
		c.send(&pb.Message{Topic: orders, Body: []byte("\x00\xff"), SystemProperties: given, UserProperties: map[string]string{"färbe": "grün", "empty": ""}})
		stored := r.stored("orders")[0]
		st.WantEqual(t, "the properties", engine.PropertiesOf(stored), map[string]string{
			"UNIQ_KEY": "01AB", "TAGS": "täg", "KEYS": "k1 k2 k3", "__SHARDINGKEY": "group", "__BORNHOST": "host", "BORN_TIMESTAMP": "1234567",
			"TRACE_CONTEXT": "00-trace", "färbe": "grün", "PGROUP": "orders", "RECONSUME_TIME": "0",
			"CLUSTER": "DefaultCluster", "MSG_REGION": "DefaultRegion", "TRACE_ON": "true",
		})
		st.WantEqual(t, "the born time", stored.BornTime(), born.UnixMilli())

		got := c.receive(simple("g"), "\x00\xff")[0]
		given.Keys, given.MessageType, given.BodyEncoding = []string{"k1", "k2", "k3"}, pb.MessageType_FIFO, pb.Encoding_IDENTITY
		given.StoreTimestamp, given.StoreHost = timestamppb.New(time.UnixMilli(stored.StoreTime())), ownAddr
		given.QueueId, given.QueueOffset, given.DeliveryAttempt = int32(stored.QueueID()), new(int64(0)), new(int32(1))
		given.BodyDigest, given.ReceiptHandle = got.SystemProperties.BodyDigest, got.SystemProperties.ReceiptHandle
		wantProto(t, "the message", got, &pb.Message{
			Topic: orders, Body: []byte("\x00\xff"), SystemProperties: given, UserProperties: map[string]string{"färbe": "grün", "TRACE_CONTEXT": "00-trace", "__SHARDINGKEY": "group"},
		})
	})
}

func TestAClassicMessageComesWhole(t *testing.T) {
	inRig(t, coretest.Setup{}, func(t *testing.T, r *rig) {
		due := time.Now().Add(2 * time.Second)
		r.sendClassic(engine.Message{
			Body: []byte("m"), Tag: "t", Keys: []string{"a", "b"}, BornHost: netip.MustParseAddrPort("192.0.2.1:5"), BornTime: time.UnixMilli(1 << 62),
			Properties: record.PairsOf(map[string]string{"UNIQ_KEY": "C0A8", "WAIT": "true", "own": "value", "TIMER_DELIVER_MS": strconv.FormatInt(due.UnixMilli(), 10)}),
		})
		m := r.dial("c").receive(waiting(simple("g")), "m")[0]
		got := m.SystemProperties
		st.WantEqual(t, "the message", []any{got.MessageId, got.GetTag(), got.Keys, got.BornHost, got.MessageType, got.DeliveryTimestamp.AsTime().UnixMilli(), m.UserProperties},
			[]any{"C0A8", "t", []string{"a", "b"}, "192.0.2.1", pb.MessageType_DELAY, due.UnixMilli(), map[string]string{"own": "value"}})
		st.Must(t, got.BornTimestamp.CheckValid())
	})
}

// RocketMQ stores such text, though Silo does not.
func TestTextThatIsNotUTF8CanBeDelivered(t *testing.T) {
	m := &pb.Message{SystemProperties: &pb.SystemProperties{}}
	encodeProperties(m, record.Properties("TAGS\x01a\xff\x02KEYS\x01\xc3 b\x02n\xe2\x01v\xf0\x02UNIQ_KEY\x01\xfe"))
	wantProto(t, "the message", m, &pb.Message{
		UserProperties:   map[string]string{"n\uFFFD": "v\uFFFD"},
		SystemProperties: &pb.SystemProperties{Tag: new("a\uFFFD"), Keys: []string{"\uFFFD", "b"}, MessageId: "\uFFFD"},
	})
}

func TestCompressedBodiesCrossBothWays(t *testing.T) {
	text := strings.Repeat("compress me ", 10_000)
	inRig(t, coretest.Setup{}, func(t *testing.T, r *rig) {
		c := r.dial("c")
		for codec, flag := range map[string]int32{"zlib": 0, "lz4": record.CodecLZ4, "zstd": record.CodecZstd} {
			r.sendClassic(engine.Message{Body: compress(t, codec, text), SysFlag: record.FlagCompressed | flag})
			st.WantEqual(t, "the encoding", c.receive(simple("g"), text)[0].SystemProperties.BodyEncoding, pb.Encoding_IDENTITY)
			c.send(message(string(compress(t, codec, text)), gzipped))
			c.receive(simple("g"), text)
		}

		m := message(string(compress(t, "gzip", text))+string(compress(t, "gzip", "and more")), gzipped)
		m.Topic = named("zipped")
		c.send(m)
		stored := r.stored("zipped")[0]
		st.WantEqual(t, "the flags", stored.SysFlag(), record.FlagCompressed|record.CodecZlib)
		classic, err := zlib.NewReader(bytes.NewReader(stored.Body()))
		st.Must(t, err)
		body, err := io.ReadAll(classic)
		st.Must(t, err)
		st.WantEqual(t, "what a classic consumer reads", string(body), text+"and more")
	})
}

func TestABodyThatCannotBeExpandedBlocksNoOther(t *testing.T) {
	bomb := string(compress(t, "zlib", string(make([]byte, maxExpandedBytes+1))))
	inRig(t, coretest.Setup{}, func(t *testing.T, r *rig) {
		c := r.dial("c")
		r.sendClassic(engine.Message{Body: []byte("not zlib"), SysFlag: record.FlagCompressed})
		r.sendClassic(engine.Message{Body: []byte(bomb), SysFlag: record.FlagCompressed})
		r.sendClassic(engine.Message{Body: []byte("plain")})
		got := c.receive(simple("g"), "not zlib", bomb, "plain")
		for i, word := range []string{"can't be expanded", "the limit is 16777216"} {
			if problem := got[i].UserProperties[propertyBodyError]; !strings.Contains(problem, word) {
				t.Errorf("message %d names the problem %q, want %q in it", i, problem, word)
			}
		}
		want(t, c.trySend(message(bomb, gzipped)).Status, pb.Code_MESSAGE_CORRUPTED, "16777216")
		half := message(string(compress(t, "zlib", string(make([]byte, maxExpandedBytes/2+1)))), gzipped)
		want(t, c.trySend(half, half, half).Status, pb.Code_PAYLOAD_TOO_LARGE, "16777216")
	})
}

func TestTheNodeClientGetsNothingThatItCannotRead(t *testing.T) {
	text, noise := strings.Repeat("x", nodeLimit), make([]byte, nodeLimit-100)
	st.Must(t, st.ErrorOf(rand.NewChaCha8([32]byte{}).Read(noise)))
	inRig(t, coretest.Setup{Conf: []string{"mappedFileSizeCommitLog=5000000"}}, func(t *testing.T, r *rig) {
		node := r.dial("node").with("x-mq-language", "HTTP")
		r.sendClassic(engine.Message{Body: compress(t, "zlib", text), SysFlag: record.FlagCompressed})
		_, got := node.beginReceive(push()).result()
		st.WantEqual(t, "the encoding", got[0].SystemProperties.BodyEncoding, pb.Encoding_GZIP)
		expanded, err := gzip.NewReader(bytes.NewReader(got[0].Body))
		st.Must(t, err)
		body, err := io.ReadAll(expanded)
		st.WantEqual(t, "the body is whole", err == nil && string(body) == text, true)

		st.Must(t, st.ErrorOf(engine.Of(r.Store).Submit(t.Context(), engine.Message{Queue: record.Queue(st.Orders), Body: noise})))
		_, got = node.beginReceive(push()).result()
		st.WantEqual(t, "the messages", len(got), 0)
		wantAttempt(t, r.dial("java").receive(waiting(push()), string(noise))[0], 2)
	})
}
