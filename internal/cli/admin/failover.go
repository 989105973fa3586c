package admin

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/server/api"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/server/namesrv"
	"github.com/silo/silo/internal/server/remoting/wire"
)

// Failover is the state of a broker in controller mode, of any make.
type Failover struct {
	core.FailoverView
	// RocketMQ is set for a broker that tells only its name, its role, its log and, as a replica, its id.
	RocketMQ bool
}

// Failover returns [core.ErrNoController] for a broker outside controller mode.
func (c *Client) Failover(ctx context.Context, b Broker) (Failover, error) {
	view, err := Call(ctx, c, b, api.ShowFailover, struct{}{})
	switch {
	case errors.Is(err, ErrRocketMQ):
		return c.failoverOfRocketMQ(ctx, b)
	case errors.Is(err, ErrOlderSilo), errors.Is(err, fault.ErrUnsupported): // a Silo without the operation has no controller mode either
		return Failover{}, core.ErrNoController
	}
	return Failover{FailoverView: view}, err
}

func (c *Client) failoverOfRocketMQ(ctx context.Context, b Broker) (Failover, error) {
	log, err := AskFor[struct {
		Name   string       `json:"brokerName"`
		ID     int64        `json:"brokerId"`
		End    int64        `json:"maxOffset"`
		Epochs []core.Epoch `json:"epochList"`
	}](ctx, c, b.Addr, wire.Command{Code: wire.BrokerEpochs})
	if Refused(err) && !errors.Is(err, core.ErrDenied) && !errors.Is(err, core.ErrBusy) {
		return Failover{}, core.ErrNoController
	} else if err != nil {
		return Failover{}, err
	}
	view := core.FailoverView{BrokerName: log.Name, IsMaster: log.ID == namesrv.MasterID, LogEnd: log.End, Epochs: log.Epochs}
	view.BrokerID = max(log.ID, 0)
	if len(log.Epochs) > 0 {
		view.MasterEpoch = log.Epochs[len(log.Epochs)-1].Number
	}
	return Failover{view, true}, nil
}

// A Handover is a switch of masters that has been asked for.
type Handover struct {
	From Broker
	// FromEpoch is the master epoch before the switch.
	FromEpoch int
	// To is the new master. Its address is "" if no name server has told it.
	To Broker
}

// AwaitMaster returns the new master and its epoch once it leads. It waits for the client's timeout at most.
func (c *Client) AwaitMaster(ctx context.Context, h Handover) (master Broker, masterEpoch int, err error) {
	master = h.To
	err = poll(ctx, c.config.Timeout, func(ctx context.Context) error {
		if master.Addr == "" {
			old, err := c.Failover(ctx, h.From)
			if err != nil {
				return fmt.Errorf("the old master does not tell its address: %w", err)
			} else if old.MasterID != master.ID {
				return errors.New("the old master has not learnt of its election")
			}
			master.Addr = old.MasterAddr
		}
		f, err := c.Failover(ctx, master)
		if err != nil {
			return err
		} else if !f.IsMaster || f.MasterEpoch <= h.FromEpoch {
			return errors.New("it is still a replica")
		}
		masterEpoch = f.MasterEpoch
		return nil
	})
	return master, masterEpoch, err
}

// routeTimeout is how long [Client.AwaitRoute] waits. A new master registers at once.
const routeTimeout = 3 * time.Second

// AwaitRoute waits until the name servers that answer list a broker as its group's master.
func (c *Client) AwaitRoute(ctx context.Context, master Broker) error {
	if c.Direct() {
		return nil
	}
	var failures []error
	for _, answer := range Each(c.config.NameServers, func(addr string) (stale bool, _ error) {
		err := poll(ctx, min(routeTimeout, c.config.Timeout), func(ctx context.Context) error {
			table, err := c.brokerTable(ctx, addr)
			if err != nil {
				return nil // the command has warned of this name server already
			}
			brokers, known := table[master.Name]
			if stale = known && brokers.Addrs[namesrv.MasterID] != master.Addr; stale {
				return errors.New("stale")
			}
			return nil
		})
		return stale, err
	}) {
		if answer.Value {
			failures = append(failures, fmt.Errorf("the name server %s does not list the new master yet; if that lasts, check the broker's namesrvAddr", answer.From))
		}
	}
	return errors.Join(failures...)
}

// poll calls check until it returns nil. After the timeout, it returns the error of the last call that was not cut short.
func poll(ctx context.Context, timeout time.Duration, check func(context.Context) error) error {
	const firstPause, maxPause = 5 * time.Millisecond, 200 * time.Millisecond
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	last := errors.New("it does not answer")
	for pause := firstPause; ; pause = min(2*pause, maxPause) {
		if err := check(limited); err == nil {
			return nil
		} else if limited.Err() == nil {
			last = err
		}
		select {
		case <-time.After(pause):
		case <-limited.Done():
			if ctx.Err() != nil {
				return ctx.Err()
			}
			return last
		}
	}
}
