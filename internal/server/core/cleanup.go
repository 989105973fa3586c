package core

import (
	"context"

	"github.com/silo/silo/internal/server/acl"
	"github.com/silo/silo/internal/store/retention"
)

// ExpireNow applies the broker's retention at once, whatever hours it is limited to. Like any
// retention, it keeps what is younger than the retention time, and what a service has pinned.
func (c *Core) ExpireNow(ctx context.Context, from Caller) error {
	if err := c.MayOnCluster(from, acl.Update); err != nil {
		return err
	}
	rule := c.store.Options().Retention
	rule.Hours = nil
	bytes, err := c.store.Expire(ctx, rule)
	c.config.Logger.Info("retention is applied on request", "bytes", bytes, "by", from.String())
	return err
}

// Sweep removes the files that an interrupted expiry has left behind. It is all that RocketMQ's
// two requests to clean up queues can do here, and it removes no message:
//   - Queue files expire with the log. An empty queue keeps its last file, because its offsets must
//     not start again at 0.
//   - A deleted topic's queues go with it. Queues that the table of topics lacks are not unused,
//     but were made through the library, and the next start lists their topic.
func (c *Core) Sweep(ctx context.Context, from Caller) error {
	if err := c.MayOnCluster(from, acl.Update); err != nil {
		return err
	}
	_, err := c.store.Expire(ctx, retention.Rule{})
	return err
}
