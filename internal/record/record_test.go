package record

import (
	"bytes"
	"math"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"strings"
	"testing"
)

func TestKnownAnswers(t *testing.T) {
	digits := new([sealDigits]byte)
	putDigits(digits, 907060870)
	for name, c := range map[string]struct{ got, want any }{
		"CRC":               {CRC([]byte("123456789")), uint32(0x4BF43926)},
		"hash":              {Hash([]byte("TagA")), int32(2598919)},
		"hash of surrogate": {Hash([]byte("\U0001F600")), int32(1772899)},
		"lowest hash":       {Hash([]byte("polygenelubricants")), int32(math.MinInt32)},
		"key hash":          {KeyHash([]byte("TopicTest"), []byte("order-1")), int32(1829193424)},
		"seal digits":       {string(digits[:]), "0780607090"},
		"id":                {FormatID(netip.MustParseAddrPort("127.0.0.1:10911"), 255), "7F00000100002A9F00000000000000FF"},
	} {
		if c.got != c.want {
			t.Errorf("%s is %v, want %v", name, c.got, c.want)
		}
	}
}

func samples() (records []Record) {
	host := netip.MustParseAddrPort("[::1]:2")
	for _, d := range []Draft{
		{Queue: Queue{Topic: "a"}},
		{Queue: Queue{Topic: RetryPrefix + strings.Repeat("a", 200), ID: 3}, BornHost: host, StoreHost: host, Body: []byte("body")},
		{Queue: Queue{Topic: ScheduleTopic}, Properties: Properties{}.Add(PropertyDelay, "99").AddKeys([]string{"a", "b"})},
	} {
		r := Record(Append(nil, &d))
		r.Seal(1, 2, 3)
		records = append(records, r)
	}
	return append(records, Cover(200, 2, 3))
}

func TestSealCoversEveryBit(t *testing.T) {
	for _, r := range samples() {
		if sealed, err := r.Check(2); !sealed || err != nil {
			t.Fatalf("an intact record gives %v, %v", sealed, err)
		}
		for bit := range 8 * len(r) {
			harmed := bytes.Clone(r)
			harmed[bit/8] ^= 1 << (bit % 8)
			if parsed, err := Parse(harmed); err == nil && parsed.Sealed() {
				t.Fatalf("bit %d can change unnoticed", bit)
			}
		}
	}
}

func wantLabels(t *testing.T, p Properties) {
	t.Helper()
	want := Labels{Tag: p.Get(PropertyTags), Keys: p.Get(PropertyKeys), UniqueKey: p.Get(PropertyUniqueKey)}
	if got := p.Labels(); !reflect.DeepEqual(got, want) {
		t.Fatalf("%q has the labels %q, want %q", p, got, want)
	}
}

func TestLabelsAgreeWithGet(t *testing.T) {
	parts := []string{PropertyTags, PropertyKeys, PropertyUniqueKey, "x", "\x01", "\x01", "\x02", "\x02"}
	random := rand.New(rand.NewPCG(1, 2))
	for range 20000 {
		var p Properties
		for range random.IntN(12) {
			p = append(p, parts[random.IntN(len(parts))]...)
		}
		wantLabels(t, p)
	}
}

func TestAppendLeavesNothingOfAUsedBuffer(t *testing.T) {
	for _, host := range []netip.AddrPort{{}, netip.MustParseAddrPort("[::ffff:10.0.0.1]:2"), netip.MustParseAddrPort("[::1]:2")} {
		d := &Draft{Queue: Queue{Topic: RetryPrefix + strings.Repeat("a", 200)}, BornHost: host, StoreHost: host}
		if got, want := Append(bytes.Repeat([]byte{0xFF}, 1000)[:0], d), Append(nil, d); !bytes.Equal(got, want) {
			t.Errorf("with the host %v it gives %x, want %x", host, got, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, r := range append(samples(), Cover(MinSize, 2, 3)) {
		f.Add([]byte(r))
		f.Add([]byte(r[:len(r)-1]))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		r, err := Parse(data)
		if err != nil {
			return
		}
		r.Route(DefaultDelayLevels(), nil)
		wantLabels(t, r.Properties())
		if _, err := r.Check(r.LogOffset()); err != nil {
			return
		}
		draft := Draft{Queue: r.Queue(), BornHost: r.BornHost(), StoreHost: r.StoreHost(), Body: r.Body(), Properties: r.Properties()}
		unsealed := make([]byte, draft.Size()-SealSize)
		draft.encode(unsealed)
		again, err := Parse(unsealed)
		if err != nil || !again.In(r.Queue()) || !bytes.Equal(again.Body(), r.Body()) || !bytes.Equal(again.Properties(), r.Properties()) {
			t.Fatalf("encoded again, %x gives %x, %v", r, again, err)
		}
	})
}

func FuzzProperties(f *testing.F) {
	f.Add([]byte("a\x01old\x02KEYS\x01x  y\x02\x01b\x02c\x01\x02d"), "a", "new")
	f.Fuzz(func(t *testing.T, data []byte, name, value string) {
		for name, value := range Properties(data).All() {
			if len(name) == 0 || len(value) == 0 {
				t.Fatalf("RocketMQ would drop %q=%q", name, value)
			}
		}
		p := append(Properties(bytes.Clone(data)), pairEnd).Add(name, value)
		if CheckProperty(name, value) == nil && string(p.Get(name)) != value {
			t.Fatalf("%q is read back as %q", value, p.Get(name))
		}
		for key := range p.Labels().eachKey {
			if len(key) == 0 {
				t.Fatal("a key is empty")
			}
		}
	})
}

func FuzzParseID(f *testing.F) {
	f.Add("7f00000100002A9F00000000000000FF")
	f.Add(FormatID(netip.MustParseAddrPort("[::1]:2"), 3))
	f.Add("7F")
	f.Fuzz(func(t *testing.T, id string) {
		host, offset, err := ParseID(id)
		if err != nil {
			return
		}
		host2, offset2, err := ParseID(FormatID(host, offset))
		if err != nil || host2.Addr() != host.Addr().Unmap() || host2.Port() != host.Port() || offset2 != offset {
			t.Fatalf("%v %d comes back as %v %d, %v", host, offset, host2, offset2, err)
		}
	})
}
