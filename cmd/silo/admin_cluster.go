package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/silo/silo/internal/cli/admin"
	"github.com/silo/silo/internal/cli/display"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/server/namesrv"
)

// statusJSON is a line of cluster and of replication.
type statusJSON struct {
	Cluster string `json:"cluster,omitempty"`
	// ID is nil for a broker that was chosen by its address.
	ID *int64 `json:"brokerId,omitempty"`
	// State is ok, warning, failing or down. It is up for a broker that does not tell its health.
	State string `json:"state"`
	admin.Status
	// BehindBytes is how much of its master's log a replica lacks.
	BehindBytes *int64 `json:"behindBytes,omitempty"`
	Error       string `json:"error,omitempty"`

	broker admin.Broker
}

// statuses asks the masters and the replicas. A broker that fails keeps its row.
func (m *adminApp) statuses(ctx context.Context) (rows []placed[statusJSON], err error) {
	brokers, err := m.client.Brokers(ctx)
	var masterEnd *int64
	for _, answer := range admin.Each(brokers, func(b admin.Broker) (admin.Status, error) { return m.client.Status(ctx, b) }) {
		b := answer.From
		row := statusJSON{Cluster: b.Cluster, State: "up", Status: answer.Value}
		if !m.client.Direct() {
			row.ID = new(b.ID)
		}
		if b.ID == namesrv.MasterID { // it comes before its replicas
			masterEnd = row.LogEnd
		} else if masterEnd != nil && row.LogEnd != nil {
			row.BehindBytes = new(max(*masterEnd-*row.LogEnd, 0))
		}
		switch o := row.Overview; {
		case answer.Err != nil:
			if row.Error = answer.Err.Error(); !admin.Refused(answer.Err) {
				row.State = "down"
			}
		case o != nil:
			row.State = stateOf(o.Problems)
		}
		if row.Overview != nil {
			b.Name, row.Cluster = cmp.Or(b.Name, row.Overview.BrokerName), cmp.Or(b.Cluster, row.Overview.Cluster)
		}
		row.broker = b
		rows = append(rows, placed[statusJSON]{b, row})
	}
	return rows, cmp.Or(err, ctx.Err())
}

// stateOf takes a broker's problems, with the worst first.
func stateOf(problems []core.Problem) string {
	switch {
	case len(problems) == 0:
		return "ok"
	case problems[0].Severe:
		return "failing"
	}
	return "warning"
}

// printStatuses prints the table, and then what is wrong.
func (m *adminApp) printStatuses(ctx context.Context, columns []display.Column, cells func(statusJSON) []string) error {
	rows, err := m.statuses(ctx)
	if err != nil {
		return err
	}
	err = listing[statusJSON]{
		columns: slices.Concat([]display.Column{left("CLUSTER"), left("BROKER"), right("ID"), left("ADDRESS"), left("STATE")}, columns),
		cells: func(s statusJSON) []string {
			return append([]string{orDash(s.Cluster), orDash(s.broker.Name), known(s.ID, number), orDash(s.broker.Addr), s.State}, cells(s)...)
		},
	}.print(m, rows)
	for _, row := range rows {
		s := row.value
		m.failed = m.failed || s.Error != "" || s.State == "failing"
		if s.Error != "" {
			m.note("%s: %s", row.broker, s.Error)
		} else if s.Overview != nil {
			for _, problem := range s.Overview.Problems {
				m.note("%s: %s", row.broker, problem.Text)
			}
		}
	}
	return err
}

// known formats a figure that a broker may not have told.
func known[T any](figure *T, format func(T) string) string {
	if figure == nil {
		return "-"
	}
	return format(*figure)
}

func (m *adminApp) clusterCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "cluster",
		Short: "Show each broker's health",
		Long: `Show every master and replica that is registered with the name servers, whether it
is Silo or RocketMQ, and then its problems. The exit status is 1 if one is down or
failing. A broker that has stopped leaves the name servers, and is not listed unless
a replica of it is.`,
		Example: `  silo admin cluster
  silo admin cluster --namesrv 192.0.2.7:9876 --json`,
	}
	return m.online(command, func(ctx context.Context, _ []string) error {
		return m.printStatuses(ctx, []display.Column{left("SERVER"), right("IN/S"), right("OUT/S"), right("DISK")}, func(s statusJSON) []string {
			disk := known(s.DiskRatio, func(ratio float64) string { return fmt.Sprintf("%.0f%%", 100*ratio) })
			return []string{orDash(s.Server), known(s.PutRate, rate), known(s.GetRate, rate), disk}
		})
	})
}

func (m *adminApp) replicationCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "replication",
		Short: "Show how far each replica is behind its master",
		Long: `Show each broker's role and the end of its log. BEHIND is how much of its master's
log a replica lacks. The brokers are asked at about the same time, so under load it
is approximate. The exit status is 1 if a broker is down or failing. For brokers in
controller mode, silo admin failover status shows more.`,
		Example: "  silo admin replication --broker broker-a",
	}
	return m.online(command, func(ctx context.Context, _ []string) error {
		return m.printStatuses(ctx, []display.Column{left("ROLE"), right("LOG END"), right("BEHIND"), left("CONNECTED TO")}, func(s statusJSON) []string {
			role, peers := replicationOf(s)
			return []string{role, known(s.LogEnd, number), known(s.BehindBytes, display.Bytes), peers}
		})
	})
}

func replicationOf(s statusJSON) (role, peers string) {
	if s.Overview == nil {
		return known(s.ID, func(id int64) string {
			if id == namesrv.MasterID {
				return "MASTER"
			}
			return "SLAVE"
		}), "-"
	}
	r := s.Overview.Replication
	var all []string
	if r.Following {
		all = append(all, "its master")
	}
	for _, replica := range r.Replicas {
		peer := replica.Addr
		if replica.BrokerID != 0 {
			peer = fmt.Sprintf("broker %d at %s", replica.BrokerID, replica.Addr)
		}
		all = append(all, fmt.Sprintf("%s (%s behind)", peer, display.Bytes(replica.LagBytes)))
	}
	peers = cmp.Or(strings.Join(all, ", "), "nothing")
	if r.Error != "" {
		peers += ": " + r.Error
	}
	if r.Failover != nil && r.Role != "SLAVE" { // whether its sends wait is not a matter of its role
		return "MASTER", peers
	}
	return r.Role, peers
}
