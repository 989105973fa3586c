package core

import (
	"errors"
	"fmt"

	"github.com/silo/silo/internal/server/filter"
	"github.com/silo/silo/internal/server/members"
)

// errNoSQL has no kind, because RocketMQ has no code for it.
var errNoSQL = errors.New("the broker does not let consumers that pull filter by SQL92; remove enablePropertyFilter=false from broker.conf, or subscribe by tags")

// CheckFilter returns the error that pulls with an SQL92 subscription would get, so
// that a consumer can fail at its start. As in RocketMQ, tags are not checked.
func (c *Core) CheckFilter(s members.Subscription) error {
	if s.Type == "" || s.Type == filter.Tag {
		return nil
	}
	if !c.Live().PullsBySQL {
		return errNoSQL
	}
	compiled, err := filter.Compile(s.Type, s.Expression)
	c.warnOfIgnored(s.Topic, compiled)
	return err
}

// warnOfIgnored logs a mistake in a filter that no client would report, once a minute at most.
func (c *Core) warnOfIgnored(topic string, f *filter.Filter) {
	if ignored := f.Ignored(); ignored != "" && c.isNewMinute(&c.filterLoggedAt) {
		c.config.Logger.Warn("the end of an SQL92 filter is ignored, as in RocketMQ; there is no LIKE, and conditions need AND or OR between them",
			"topic", fmt.Sprintf("%.255s", topic), "ignored", fmt.Sprintf("%.80s", ignored))
	}
}

// pullFilter compiles the filter of a pull. As in RocketMQ, enablePropertyFilter
// governs only pulls, and not POP or gRPC.
func (c *Core) pullFilter(s members.Subscription) (*filter.Filter, error) {
	compiled, err := filter.Compile(s.Type, s.Expression)
	if compiled.Match() != nil && !c.Live().PullsBySQL {
		return nil, errNoSQL
	}
	return compiled, err
}
