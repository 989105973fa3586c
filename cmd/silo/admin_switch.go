package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/silo/silo/internal/cli/admin"
	"github.com/silo/silo/internal/server/api"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/server/namesrv"
)

// switchedJSON is the line of a switch that has succeeded. Its broker is the new master.
type switchedJSON struct {
	Outcome     string `json:"outcome"`
	ID          int64  `json:"brokerId"`
	MasterEpoch int    `json:"masterEpoch"`
}

func (m *adminApp) failoverSwitchCommand() *cobra.Command {
	var to int64
	command := m.destructive(&cobra.Command{
		Use:   "switch BROKER-NAME",
		Short: "Make a replica the master, and lose no acknowledged message",
		Long: `Make another broker the master of the group with that brokerName. The master refuses
sends, waits until its in-sync set has its whole log, and asks the controller to elect
the replica. It then closes its clients' connections, and becomes a replica itself.
The command returns once the new master leads, and waits --timeout for that at most.

The master must be Silo. The replica and the controller may also be RocketMQ's.`,
		Example: `  silo admin failover switch broker-a
  silo admin failover switch broker-a --to 2 --yes`,
	})
	command.Flags().Int64Var(&to, "to", 0, "the new master's `ID`, as failover status shows it (default: a connected replica of the in-sync set)")
	return m.online(command, func(ctx context.Context, args []string) error {
		if command.Flags().Changed("to") && to < 1 {
			return usagef("--to must be a broker's id, which is 1 or more; to see the ids, run: silo admin failover status")
		}
		members, err := m.client.Group(ctx, args[0])
		if err != nil {
			return err
		}
		handover, err := m.planSwitch(ctx, args[0], members, to)
		if err != nil {
			m.reportFailure(members[0], err, false)
			return nil
		}
		if err := m.confirm(ctx, "make broker %d the master of %s in place of the one at %s, whose clients must then look the route up again",
			handover.To.ID, args[0], handover.From.Addr); err != nil {
			return err
		}
		return m.switchMaster(ctx, handover)
	})
}

// planSwitch has the master check the switch, and choose the replica if to is 0. members begins with the master.
func (m *adminApp) planSwitch(ctx context.Context, name string, members []admin.Broker, to int64) (admin.Handover, error) {
	master := members[0]
	before, err := m.client.Failover(ctx, master)
	switch {
	case err != nil:
		return admin.Handover{}, err
	case before.BrokerName != name:
		return admin.Handover{}, fmt.Errorf("it belongs to %s, not to %s; check --broker", before.BrokerName, name)
	case before.RocketMQ:
		return admin.Handover{}, errors.New("this is a RocketMQ broker, which can't be drained; stop it, or stop the producers and use mqadmin electMaster")
	}
	plan, err := admin.Call(ctx, m.client, master, api.SwitchMaster, core.Switch{To: to, DryRun: true})
	handover := admin.Handover{From: master, FromEpoch: before.MasterEpoch, To: admin.Broker{Name: master.Name, ID: plan.MasterID}}
	for _, b := range members {
		if b.ID != namesrv.MasterID && b.ID == plan.MasterID {
			handover.To = b
		}
	}
	return handover, err
}

func (m *adminApp) switchMaster(ctx context.Context, h admin.Handover) error {
	_, asked := admin.Call(ctx, m.client, h.From, api.SwitchMaster, core.Switch{To: h.To.ID})
	// If the master's answer is lost, or the controller's, the election may have happened. The new master can tell.
	if asked != nil && !errors.Is(asked, admin.ErrNoAnswer) && !errors.Is(asked, core.ErrUnavailable) {
		m.reportFailure(h.From, asked, false)
		return nil
	}
	master, masterEpoch, err := m.client.AwaitMaster(ctx, h)
	if err != nil {
		if asked == nil {
			asked = fmt.Errorf("broker %d is elected, and is not seen to lead within %v: %w", h.To.ID, m.timeout, err)
		}
		m.reportFailure(h.From, asked, true)
		m.note("next, run: silo admin failover status")
		return nil
	}
	if err := m.client.AwaitRoute(ctx, master); err != nil {
		m.note("%v", err)
	}
	if m.json {
		return m.printAt(master, switchedJSON{"switched", master.ID, masterEpoch})
	}
	m.printf("%s: broker %d at %s is the master, in epoch %d", master.Label(), master.ID, master.Addr, masterEpoch)
	return nil
}
