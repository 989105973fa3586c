package main

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"

	"github.com/spf13/cobra"

	"github.com/silo/silo/internal/cli/admin"
	"github.com/silo/silo/internal/cli/display"
	"github.com/silo/silo/internal/server/core"
)

func (m *adminApp) failoverCommand() *cobra.Command {
	return noun(&cobra.Command{
		Use:   "failover",
		Short: "Show and switch the masters of brokers under a controller",
	}, m.failoverStatusCommand(), m.failoverSwitchCommand())
}

// failoverJSON is a line of failover status. What is not known is left out.
type failoverJSON struct {
	// ID is the one that the controller has assigned, also for a master.
	ID int64 `json:"brokerId,omitempty"`
	// State is as in statusJSON.
	State string `json:"state"`
	// Role is master or replica.
	Role          string         `json:"role,omitempty"`
	MasterEpoch   int            `json:"masterEpoch,omitempty"`
	InSync        *bool          `json:"inSync,omitempty"`
	LogEnd        *int64         `json:"logEnd,omitempty"`
	ConfirmOffset *int64         `json:"confirmOffset,omitempty"`
	BehindBytes   *int64         `json:"behindBytes,omitempty"`
	Controller    string         `json:"controller,omitempty"`
	Epochs        []core.Epoch   `json:"epochs,omitempty"`
	Problems      []core.Problem `json:"problems,omitempty"`
	Error         string         `json:"error,omitempty"`

	broker admin.Broker
}

func (m *adminApp) failoverStatusCommand() *cobra.Command {
	var epochs bool
	command := &cobra.Command{
		Use:   "status",
		Short: "Show each broker's role, epoch and place in the in-sync set",
		Long: `Show the brokers in controller mode that the name servers know, and the other members
of their in-sync sets, and then what is wrong. It works while a group has no master.
The exit status is 1 if a broker is down or failing, or if none is in controller mode.

ID is the id that the controller has assigned, which a master keeps. CONFIRMED is how
far the whole in-sync set is known to have the log, and BEHIND is how much of its
master's log a replica lacks. CONTROLLER is the one that leads, as that broker sees it.`,
		Example: `  silo admin failover status
  silo admin failover status --broker broker-a --epochs`,
	}
	command.Flags().BoolVar(&epochs, "epochs", false, "also list the epochs of each broker's log")
	return m.online(command, func(ctx context.Context, _ []string) error {
		rows, err := m.failoverRows(ctx)
		if err != nil {
			return err
		} else if len(rows) == 0 {
			return errors.New("no broker is in controller mode; for masters with fixed replicas, run: silo admin replication")
		}
		return m.printFailover(rows, epochs)
	})
}

type failoverAnswer = admin.Answer[admin.Broker, admin.Failover]

// failoverRows returns the rows by group and id.
func (m *adminApp) failoverRows(ctx context.Context) (rows []failoverJSON, _ error) {
	brokers, err := m.client.Brokers(ctx)
	if err != nil {
		return nil, err
	}
	brokers = slices.DeleteFunc(brokers, func(b admin.Broker) bool { return b.Addr == "" }) // the replicas say who is missing
	answers := admin.Each(brokers, func(b admin.Broker) (admin.Failover, error) { return m.client.Failover(ctx, b) })
	for len(answers) > 0 && ctx.Err() == nil {
		size := 1
		for size < len(answers) && answers[size].From.Name == answers[0].From.Name {
			size++
		}
		rows = append(rows, m.groupRows(answers[:size])...)
		answers = answers[size:]
	}
	return rows, ctx.Err()
}

// groupRows takes the answers of the brokers that have one name.
func (m *adminApp) groupRows(answers []failoverAnswer) (rows []failoverJSON) {
	group, masterEnd := newestView(answers)
	for _, answer := range answers {
		if errors.Is(answer.Err, core.ErrNoController) {
			m.note("%s is left out, since it is not in controller mode", answer.From)
		} else {
			rows = append(rows, failoverRow(answer, group))
		}
	}
	for _, id := range group.InSyncSet {
		if !m.client.Direct() && !slices.ContainsFunc(rows, func(r failoverJSON) bool { return r.ID == id }) {
			rows = append(rows, missingRow(answers[0].From.Name, id, group))
		}
	}
	for i := range rows {
		r := &rows[i]
		if r.ID != 0 && len(group.InSyncSet) > 0 {
			r.InSync = new(group.InSync(r.ID))
		}
		if r.Role == "replica" && masterEnd != nil {
			r.BehindBytes = new(max(*masterEnd-*r.LogEnd, 0))
		}
	}
	slices.SortStableFunc(rows, func(a, b failoverJSON) int {
		return cmp.Compare(cmp.Or(a.ID, math.MaxInt64), cmp.Or(b.ID, math.MaxInt64))
	})
	return rows
}

// newestView returns what the best informed broker knows of its group, and the end of the master's log if that has answered.
// A broker that has lost its controllers may be epochs behind, and a master learns of changes to its in-sync set first.
func newestView(answers []failoverAnswer) (group core.Membership, masterEnd *int64) {
	for _, answer := range answers {
		if f := answer.Value; !f.RocketMQ && (f.MasterEpoch > group.MasterEpoch || f.MasterEpoch == group.MasterEpoch && f.IsMaster) {
			group = f.Membership
		}
	}
	for _, answer := range answers {
		if f := answer.Value; f.IsMaster && f.MasterEpoch >= group.MasterEpoch {
			masterEnd = &f.LogEnd
		}
	}
	return group, masterEnd
}

func failoverRow(answer failoverAnswer, group core.Membership) failoverJSON {
	b, f := answer.From, answer.Value
	b.Name = cmp.Or(b.Name, f.BrokerName)
	row := failoverJSON{ID: cmp.Or(f.BrokerID, b.ID), State: "up", broker: b}
	if row.ID == 0 && b.Addr == group.MasterAddr { // the name servers have a master under the id 0
		row.ID = group.MasterID
	}
	if answer.Err != nil {
		if row.Error = answer.Err.Error(); !admin.Refused(answer.Err) {
			row.State = "down"
		}
		return row
	}
	row.Role, row.MasterEpoch, row.LogEnd, row.Epochs = "replica", f.MasterEpoch, &f.LogEnd, f.Epochs
	if f.IsMaster {
		row.Role = "master"
	}
	if !f.RocketMQ {
		row.State, row.ConfirmOffset, row.Controller, row.Problems = stateOf(f.Problems), &f.ConfirmOffset, f.Controller, f.Problems
	}
	return row
}

// missingRow is for a member of the in-sync set that the name servers don't have.
func missingRow(name string, id int64, group core.Membership) failoverJSON {
	row := failoverJSON{ID: id, State: "down", broker: admin.Broker{Name: name}}
	if id == group.MasterID {
		row.broker.Addr = group.MasterAddr
	}
	row.Error = "broker " + number(id) + " is in the in-sync set, and is not registered with the name servers; start it, or check its namesrvAddr"
	return row
}

func (m *adminApp) printFailover(rows []failoverJSON, epochs bool) error {
	table := listing[failoverJSON]{
		columns: []display.Column{
			left("BROKER"), right("ID"), left("ADDRESS"), left("STATE"), left("ROLE"), right("EPOCH"), left("IN SYNC"),
			right("LOG END"), right("CONFIRMED"), right("BEHIND"), left("CONTROLLER"),
		},
		cells: func(r failoverJSON) []string {
			return []string{
				orDash(r.broker.Name), unlessZero(r.ID), orDash(r.broker.Addr), r.State, orDash(r.Role), unlessZero(int64(r.MasterEpoch)), known(r.InSync, yesNo),
				known(r.LogEnd, number), known(r.ConfirmOffset, number), known(r.BehindBytes, display.Bytes), orDash(r.Controller),
			}
		},
	}
	for _, r := range rows {
		if !epochs {
			r.Epochs = nil
		}
		if err := table.printRow(m, r.broker, r); err != nil {
			return err
		}
	}
	if epochs && !m.json {
		if err := m.printEpochs(rows); err != nil {
			return err
		}
	}
	for _, r := range rows {
		m.failed = m.failed || r.Error != "" || r.State == "failing"
		if r.Error != "" {
			m.note("%s: %s", r.broker, r.Error)
		}
		for _, problem := range r.Problems {
			m.note("%s: %s", r.broker, problem.Text)
		}
	}
	return nil
}

func (m *adminApp) printEpochs(rows []failoverJSON) error {
	var lines [][]string
	for _, r := range rows {
		for i, e := range r.Epochs {
			end := *r.LogEnd
			if i+1 < len(r.Epochs) {
				end = r.Epochs[i+1].Start
			}
			lines = append(lines, []string{orDash(r.broker.Name), unlessZero(r.ID), number(e.Number), number(e.Start), number(end)})
		}
	}
	return listing[[]string]{
		columns: []display.Column{left("BROKER"), right("ID"), right("EPOCH"), right("START"), right("END")},
		cells:   func(line []string) []string { return line },
	}.printPart(m, lines)
}

// unlessZero formats an id or an epoch, which count from 1.
func unlessZero(n int64) string {
	if n == 0 {
		return "-"
	}
	return number(n)
}
