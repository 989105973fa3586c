package killloop

import (
	"strings"
	"testing"
	"time"
)

func TestCheckFindsEachFault(t *testing.T) {
	at := func(second int) time.Time {
		if second == 0 {
			return time.Time{}
		}
		return time.Unix(int64(second), 0)
	}
	got := func(serial, asked, answered, ackSent, acked int) *delivery {
		return &delivery{serial, at(asked), at(answered), at(ackSent), at(acked)}
	}
	sent, inGroup, inDoubt := message{acknowledged: true}, message{acknowledged: true, group: "g"}, message{group: "g"}
	for name, c := range map[string]struct {
		messages   []message
		deliveries []*delivery
		want       string
	}{
		"a retry":                 {[]message{sent}, []*delivery{got(0, 1, 2, 0, 0), got(0, 3, 4, 5, 6)}, ""},
		"an ack that was lost":    {[]message{sent}, []*delivery{got(0, 1, 2, 3, 0), got(0, 4, 5, 6, 7)}, ""},
		"a send that was lost":    {[]message{inGroup, inDoubt, inGroup}, []*delivery{got(0, 1, 2, 3, 5), got(2, 1, 4, 6, 7)}, ""},
		"a rollback":              {[]message{{acknowledged: true, withheld: true}}, nil, ""},
		"a loss":                  {[]message{sent}, nil, "never delivered"},
		"a loss after a nack":     {[]message{sent}, []*delivery{got(0, 1, 2, 0, 0)}, "without an ack"},
		"an ack that is undone":   {[]message{sent}, []*delivery{got(0, 1, 2, 3, 4), got(0, 5, 6, 7, 8)}, "came again"},
		"a receive beside an ack": {[]message{sent}, []*delivery{got(0, 1, 2, 3, 6), got(0, 4, 5, 7, 8)}, ""},
		"a rollback that comes":   {[]message{{withheld: true}}, []*delivery{got(0, 1, 2, 3, 4)}, "never committed"},
		"an early message":        {[]message{{notBefore: at(3)}}, []*delivery{got(0, 1, 2, 3, 4)}, "early"},
		"a swap":                  {[]message{inDoubt, inGroup}, []*delivery{got(1, 1, 2, 3, 4), got(0, 5, 6, 7, 8)}, "overtook"},
		"two at a time":           {[]message{inGroup, inGroup}, []*delivery{got(0, 1, 2, 4, 5), got(1, 1, 3, 6, 7)}, "overtook"},
		"a step back":             {[]message{inGroup, inGroup}, []*delivery{got(0, 1, 2, 3, 0), got(1, 1, 4, 5, 6), got(0, 7, 8, 9, 10)}, "overtook"},
	} {
		h := &history{deliveries: map[string][]*delivery{"group": c.deliveries}}
		for _, m := range c.messages {
			h.add(&m)
		}
		broken := h.check("group", true)
		if len(broken) != min(len(c.want), 1) || !strings.Contains(strings.Join(broken, ""), c.want) {
			t.Errorf("%s: got %q, want %q", name, broken, c.want)
		}
	}
}
