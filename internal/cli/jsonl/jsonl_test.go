package jsonl

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/netip"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/inflate"
)

var bornHost = netip.MustParseAddrPort("[2001:db8::1]:4000")

func stored(body []byte, properties string) record.Record {
	r := record.Record(record.Append(nil, &record.Draft{
		Queue: record.Queue{Topic: "orders", ID: 3}, Flag: -1, BornTime: 5, ReconsumeTimes: 2, PreparedOffset: 9,
		BornHost: bornHost, StoreHost: netip.MustParseAddrPort("127.0.0.1:10911"),
		Body: body, Properties: record.Properties(properties),
	}))
	r.Seal(7, 256, 6)
	return r
}

func printed(t *testing.T, r record.Record) []byte {
	var line bytes.Buffer
	p := Printer{Out: bufio.NewWriter(&line)}
	if err := errors.Join(p.Print(r, inflate.Stored(r.Body()), 0), p.Out.Flush()); err != nil {
		t.Fatal(err)
	}
	return line.Bytes()
}

func TestRecordsLineIsReadBack(t *testing.T) {
	r := stored([]byte("a\"\n\x1b\u009b订"), "b\x01old\x02TAGS\x01paid\x02KEYS\x01k1  k2\x02DELAY\x013\x02b\x01new\x02")
	line := printed(t, r)
	want := `{"topic":"orders","queueId":3,"queueOffset":7,"commitLogOffset":256,` +
		`"offsetMsgId":"7F00000100002A9F0000000000000100","size":180,"sysFlag":0,"flag":-1,"bornTimestamp":5,` +
		`"storeTimestamp":6,"bornHost":"[2001:db8::1]:4000","storeHost":"127.0.0.1:10911","reconsumeTimes":2,` +
		`"preparedTransactionOffset":9,"properties":{"DELAY":"3","KEYS":"k1  k2","TAGS":"paid","b":"new"},` +
		`"body":"a\"\n\u001b\u009b订"}` + "\n"
	if diff := cmp.Diff(want, string(line)); diff != "" {
		t.Error(diff)
	}
	got := parse(1, bytes.TrimSpace(line))
	message := silo.Message{
		Queue: silo.Queue{Topic: "orders", ID: 3}, Body: r.Body(), Tag: "paid", Keys: []string{"k1", "k2"},
		Properties: map[string]string{"b": "new"}, Flag: -1, BornTime: time.UnixMilli(5), BornHost: bornHost,
		ReconsumeTimes: 2, PreparedOffset: 9,
	}
	if diff := cmp.Diff(message, got.message, cmpopts.EquateComparable(netip.AddrPort{})); diff != "" || got.err != nil {
		t.Errorf("%v\n%s", got.err, diff)
	}
}

func TestBadLines(t *testing.T) {
	for line, want := range map[string]string{
		`{"topic":"t","body":`:                                   "cut short",
		`{"topic":"t",}`:                                         "broken JSON at byte 14: remove the comma",
		`[{"topic":"t"}]`:                                        "one whole JSON object",
		`{"topic":"t"} {"topic":"t"}`:                            "one whole JSON object",
		`{"topic":"t","body":"a\\","Body" :"b"}`:                 `"Body" is given twice`,
		`{"properties":{"a":"1","b":"2","\u0061":"3"}}`:          `"a" is given twice`,
		`{“topic”:“t”}`:                                          "byte 2: U+201C '“' is outside a string",
		`{"topic"："t"}`:                                          "U+FF1A",
		`{'topic':'t'}`:                                          "double quotes",
		`{"topic":"t","body":"it\'s"}`:                           `byte 25: '\'' is not valid in an escape`,
		`{"topic":"t","body":"C:\订单"}`:                           `'订' is not valid in an escape`,
		`{"topic":"t","body":"C:\users"}`:                        `'s' is not valid in an escape`,
		`{"body":"b"}`:                                           `no "topic"`,
		`{"topic":"t","bdoy":"b"}`:                               `unknown field "bdoy"`,
		`{"topic":"t","body":{}}`:                                "body must be a string",
		`{"topic":"t","keys":"k"}`:                               "keys must be a list",
		`{"topic":"t","queueId":4294967296}`:                     "32 bits",
		`{"topic":"t","properties":{"n":1}}`:                     "object of strings",
		`{"topic":"t","body":"","bodyBase64":""}`:                "give one",
		`{"topic":"t","bodyBase64":"!"}`:                         "Base64",
		`{"topic":"t","tags":"a","properties":{"TAGS":"b"}}`:     "differ",
		`{"topic":"t","deliverAt":1798761600}`:                   "looks like seconds",
		`{"topic":"t","deliverAt":-1}`:                           "looks like seconds or a delay",
		`{"topic":"t","deliverAt":1798761600000000}`:             "looks like microseconds",
		`{"topic":"t","deliverAt":1798761600000.5}`:              "a whole number of Unix milliseconds",
		`{"topic":"t","deliverAt":true}`:                         "deliverAt is true; give",
		`{"topic":"t","deliverAt":"1798761600000"}`:              "without quotes",
		`{"topic":"t","deliverAt":"2027-01-01 08:00:00"}`:        "no time zone",
		`{"topic":"t","deliverAt":"2027-02-30T08:00:00Z"}`:       "not a valid time",
		`{"topic":"t","deliverAt":""}`:                           "not a valid time",
		`{"topic":"t","deliverAt":1798761600000,"delayLevel":1}`: "both deliverAt and delayLevel",
		`{"topic":"t","bornHost":"web-1"}`:                       "IP address",
		`{"topic":"t","body":"\\\ud83d\ude80\ud83d"}`:            "surrogate",
		"{\"topic\":\"t\",\"body\":\"\xd6\xd0\"}":                "not UTF-8",
	} {
		if err := parse(1, []byte(line)).err; err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", line, err, want)
		}
	}
}

func TestDeliverAt(t *testing.T) {
	due := time.UnixMilli(1798761600250)
	for value, want := range map[string]time.Time{
		`1798761600250`:                  due,
		`"2027-01-01T08:00:00.25+08:00"`: due,
		`"2027-01-01 00:00:00.250z"`:     due,
		`"2027-01-01T08:00:00.25+0800"`:  due,
		`null`:                           {},
		`0,"delayLevel":1`:               {},
		`999999999999999,"properties":{"TIMER_DELIVER_MS":"999999999999999"}`: time.UnixMilli(999999999999999),
	} {
		if got := parse(1, []byte(`{"topic":"t","deliverAt":`+value+`}`)); got.err != nil || !got.message.DeliverAt.Equal(want) {
			t.Errorf("%s: got %v and %v, want %v", value, got.message.DeliverAt, got.err, want)
		}
	}
}

func TestTheTimerLedgerIsBounded(t *testing.T) {
	ledger := newTimerLedger()
	defer ledger.close()
	ledger.noted = maxTimerLines - 1
	next := parse(1, []byte(`{"topic":"rmq_sys_wheel_timer","properties":{"REAL_TOPIC":"t","REAL_QID":"0","TIMER_OUT_MS":"1000"}}`))
	if taken, err := ledger.note(&next); !taken || err != nil {
		t.Fatalf("the last timer that fits gave %v and %v", taken, err)
	}
	if _, err := ledger.note(&next); err == nil || !strings.Contains(err.Error(), "get --waiting") || len(ledger.held) != 1 {
		t.Errorf("one more gave %v, and %d are held", err, len(ledger.held))
	}
}

func TestNamesThatOnlyLookRepeated(t *testing.T) {
	got := parse(1, []byte(`{"topic":"topic","properties":{"topic":"a","A":"1","a":"\\"},"keys":["k","k"],"body":"{\"body\":1,\"body\":2}"}`))
	if got.err != nil || len(got.message.Properties) != 3 || string(got.message.Body) != `{"body":1,"body":2}` {
		t.Errorf("got %+v", got)
	}
}

// FuzzLine takes its bytes for a line of input, and then for a stored body.
func FuzzLine(f *testing.F) {
	for _, seed := range []string{`{"topic":"t","keys":["k"],"body":"\ud83d\ude80"}`, `\ud83d`, "\xff\x00", "\u2028\x7f\ufffd"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if len(data) > 0 && parse(1, data).err == nil && !json.Valid(data) {
			t.Fatal("took what is not JSON")
		}
		line := bytes.TrimSuffix(printed(t, stored(data, "")), []byte("\n"))
		if got := parse(1, line); got.err != nil || !bytes.Equal(got.message.Body, data) || bytes.ContainsFunc(line, unicode.IsControl) {
			t.Fatalf("%q was read back as %q, %v", line, got.message.Body, got.err)
		}
	})
}

func BenchmarkPrint(b *testing.B) {
	r := stored(bytes.Repeat([]byte("0123456789abcdef"), 64), "TAGS\x01paid\x02KEYS\x01order-17\x02")
	b.SetBytes(int64(len(r)))
	b.ReportAllocs()
	p := Printer{Out: bufio.NewWriter(io.Discard)}
	for b.Loop() {
		if err := p.Print(r, inflate.Stored(r.Body()), 0); err != nil {
			b.Fatal(err)
		}
	}
}
