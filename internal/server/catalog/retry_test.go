package catalog

import (
	"math"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/test/simfs"
)

func TestAGroupIsReadHoweverItsFileSpellsIt(t *testing.T) {
	type settings struct {
		Ordered bool
		Factor  int
		Backoff Backoff
	}
	levels := Backoff{Steps: record.DefaultDelayLevels()}
	defaults := settings{false, 100, levels}
	policy := func(b Backoff) settings { return settings{false, 100, b} }
	for members, want := range map[string]settings{
		`"consumeMessageOrderly":true,"attributes":{"priority.factor":"0"}`:                      {true, 0, levels},
		`"consumeMessageOrderly":"true","attributes":{"priority.factor":7},"groupRetryPolicy":3`: {true, 7, levels},

		`"groupRetryPolicy":{"type":"EXPONENTIAL"}`:                                                policy(Backoff{Initial: 5 * time.Second, Max: 2 * time.Hour, Multiplier: 2}),
		`"groupRetryPolicy":{"type":0,"exponentialRetryPolicy":{"initial":"10","multiplier":3.5}}`: policy(Backoff{Initial: 10 * time.Millisecond, Max: 2 * time.Hour, Multiplier: 3}),
		`"groupRetryPolicy":{"customizedRetryPolicy":{"next":[0,"20",9223372036854775807]}}`:       policy(Backoff{Steps: []time.Duration{0, 20 * time.Millisecond, time.Duration(math.MaxInt64).Truncate(time.Millisecond)}}),

		`"groupRetryPolicy":{"type":"CUSTOMIZED","exponentialRetryPolicy":{"initial":1}}`:   defaults,
		`"groupRetryPolicy":{"customizedRetryPolicy":{"next":[]}}`:                          defaults,
		`"groupRetryPolicy":{"customizedRetryPolicy":{"next":[-1]}}`:                        defaults,
		`"groupRetryPolicy":{"customizedRetryPolicy":{"next":[5,"soon"]}}`:                  defaults,
		`"groupRetryPolicy":{"type":"LINEAR"},"attributes":{"priority.factor":"101"}`:       defaults,
		`"groupRetryPolicy":null,"attributes":null,"consumeMessageOrderly":null`:            defaults,
		`"groupRetryPolicy":"fast","attributes":[1],"CONSUMEMESSAGEORDERLY":{"a":{1:true}}`: defaults,
	} {
		dir := dirWith(t, simfs.New(1), "subscriptionGroup.json", `{"subscriptionGroupTable":{"g":{`+members+`,"retryMaxTimes":3}}}`)
		groups, err := OpenGroups(configFor(dir))
		must(t, err)
		g, _ := groups.Get("g")
		if diff := cmp.Diff(want, settings{g.Ordered, g.PriorityFactor(), g.Backoff()}); diff != "" || g.MaxRetries != 3 {
			t.Errorf("%s: %d retries (-want +got):\n%s", members, g.MaxRetries, diff)
		}
	}
}
