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
	if !c.config.PullsBySQL {
		return errNoSQL
	}
	compiled, err := filter.Compile(s.Type, s.Expression)
	if ignored := compiled.Ignored(); ignored != "" {
		c.config.Logger.Warn("the end of an SQL92 filter is ignored, as in RocketMQ; there is no LIKE, and conditions need AND or OR between them",
			"topic", fmt.Sprintf("%.255s", s.Topic), "ignored", fmt.Sprintf("%.80s", ignored))
	}
	return err
}

// pullFilter compiles the filter of a pull. As in RocketMQ, enablePropertyFilter
// governs only pulls, and not POP or gRPC.
func (c *Core) pullFilter(s members.Subscription) (*filter.Filter, error) {
	compiled, err := filter.Compile(s.Type, s.Expression)
	if compiled.Match() != nil && !c.config.PullsBySQL {
		return nil, errNoSQL
	}
	return compiled, err
}
