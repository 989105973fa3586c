package catalog

import (
	"encoding/json"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
)

// The types of retry policy.
const (
	Customized  = "CUSTOMIZED"
	Exponential = "EXPONENTIAL"
)

// RetryPolicy is RocketMQ's groupRetryPolicy. Type selects one of the other two
// members, and RocketMQ's defaults apply if that one is nil.
type RetryPolicy struct {
	Customized  *CustomizedPolicy  `json:"customizedRetryPolicy,omitempty"`
	Exponential *ExponentialPolicy `json:"exponentialRetryPolicy,omitempty"`
	Type        string             `json:"type"`
}

// CustomizedPolicy lists the delay before each retry.
type CustomizedPolicy struct {
	Millis []int64 `json:"next,omitempty"`
}

// ExponentialPolicy multiplies the delay with each retry.
type ExponentialPolicy struct {
	InitialMillis int64 `json:"initial"`
	MaxMillis     int64 `json:"max"`
	Multiplier    int64 `json:"multiplier"`
}

var defaultExponential = ExponentialPolicy{InitialMillis: 5000, MaxMillis: (2 * time.Hour).Milliseconds(), Multiplier: 2}

// UnmarshalJSON gives the members that are missing RocketMQ's defaults.
func (p *ExponentialPolicy) UnmarshalJSON(data []byte) error {
	type plain ExponentialPolicy
	*p = defaultExponential
	return json.Unmarshal(data, (*plain)(p))
}

// Checked returns the policy with its type spelled as in RocketMQ's file, or an error
// if clients could not follow it. Some clients send a type's ordinal for its name.
func (p RetryPolicy) Checked() (RetryPolicy, error) {
	switch strings.ToUpper(p.Type) {
	case Exponential, "0":
		p.Type = Exponential
		if e := p.Exponential; e != nil && min(e.InitialMillis, e.MaxMillis, e.Multiplier) < 0 {
			return p, fault.Invalid("the retry policy has initial %d, max %d and multiplier %d; none can be negative", e.InitialMillis, e.MaxMillis, e.Multiplier)
		}
	case Customized, "1", "":
		p.Type = Customized
		if c := p.Customized; c != nil && len(c.Millis) > 0 && slices.Min(c.Millis) < 0 {
			return p, fault.Invalid("the retry policy has the delay %d; give milliseconds that are not negative", slices.Min(c.Millis))
		}
	default:
		return p, fault.Invalid("the retry policy's type is %.40q; give %s or %s", p.Type, Customized, Exponential)
	}
	return p, nil
}

// Backoff is how long a consumer waits before each retry. If Steps is nil, the delay
// starts at Initial, and grows by Multiplier up to Max.
type Backoff struct {
	// Steps is never empty. The last one repeats.
	Steps        []time.Duration
	Initial, Max time.Duration
	Multiplier   int64
}

// Backoff returns the group's retry policy, or RocketMQ's default if the file holds an invalid one.
func (g Group) Backoff() Backoff {
	p, err := g.RetryPolicy.Checked()
	switch {
	case err == nil && p.Type == Exponential:
		e := defaultExponential
		if p.Exponential != nil {
			e = *p.Exponential
		}
		return Backoff{Initial: duration(e.InitialMillis), Max: duration(e.MaxMillis), Multiplier: e.Multiplier}
	case err == nil && p.Customized != nil && len(p.Customized.Millis) > 0:
		steps := make([]time.Duration, len(p.Customized.Millis))
		for i, millis := range p.Customized.Millis {
			steps[i] = duration(millis)
		}
		return Backoff{Steps: steps}
	}
	return Backoff{Steps: record.DefaultDelayLevels()}
}

// duration does not overflow.
func duration(millis int64) time.Duration {
	return time.Duration(min(millis, math.MaxInt64/int64(time.Millisecond))) * time.Millisecond
}
