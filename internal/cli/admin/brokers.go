package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/jsonfile"
	"github.com/silo/silo/internal/server/namesrv"
	"github.com/silo/silo/internal/server/remoting/wire"
)

// A Broker is a master or a replica. One that was chosen by its address has only that.
type Broker struct {
	Cluster, Name string
	ID            int64
	// Addr is empty for a master that is missing, while its replicas are registered.
	Addr string
}

var errNoMaster = fault.New(ErrUnreachable, "its master is not registered with the name servers, and only replicas are; start the master, or in controller mode run: silo admin failover status")

// Label returns the shortest text that tells a master from the others.
func (b Broker) Label() string { return cmp.Or(b.Name, b.Addr) }

func (b Broker) String() string {
	if b.Name == "" || b.Addr == "" {
		return b.Label()
	}
	return b.Name + " at " + b.Addr
}

// Direct reports whether the broker was chosen by its address, so that no name server is needed.
func (c *Client) Direct() bool { return strings.Contains(c.config.Broker, ":") }

// Brokers returns the chosen masters and replicas, by cluster, name and id. Each name has a
// master, if need be without an address, so that no command can leave it out silently.
func (c *Client) Brokers(ctx context.Context) ([]Broker, error) {
	if c.Direct() {
		return []Broker{{Addr: c.config.Broker}}, nil
	}
	all, err := c.registered(ctx)
	if err != nil {
		return nil, err
	}
	chosen := slices.DeleteFunc(slices.Clone(all), func(b Broker) bool {
		return b.Cluster != cmp.Or(c.config.Cluster, b.Cluster) || b.Name != cmp.Or(c.config.Broker, b.Name)
	})
	if len(all) == 0 {
		return nil, fmt.Errorf("no broker is registered with %s; start one, or give its address to --broker", strings.Join(c.config.NameServers, ";"))
	} else if len(chosen) == 0 {
		var known []string
		for _, b := range masters(all) {
			known = append(known, b.Name+" in "+b.Cluster)
		}
		return nil, fmt.Errorf("no registered broker matches --broker and --cluster; there is %s", strings.Join(known, ", "))
	}
	return chosen, nil
}

// Group returns those of [Client.Brokers] that have a name, with the master first.
func (c *Client) Group(ctx context.Context, name string) ([]Broker, error) {
	all, err := c.Brokers(ctx)
	if err != nil || c.Direct() {
		return all, err
	}
	group := slices.DeleteFunc(slices.Clone(all), func(b Broker) bool { return b.Name != name })
	if len(group) == 0 {
		var known []string
		for _, b := range masters(all) {
			known = append(known, b.Name)
		}
		return nil, fmt.Errorf("no broker is named %s; there is %s", name, strings.Join(known, ", "))
	}
	return group, nil
}

// Masters is [Client.Brokers] without the replicas.
func (c *Client) Masters(ctx context.Context) ([]Broker, error) {
	all, err := c.Brokers(ctx)
	return masters(all), err
}

func masters(all []Broker) []Broker {
	return slices.DeleteFunc(all, func(b Broker) bool { return b.ID != namesrv.MasterID })
}

// registered merges what the name servers know, since each knows only who has registered with it.
func (c *Client) registered(ctx context.Context) ([]Broker, error) {
	type place struct {
		name string
		id   int64
	}
	found := map[place]Broker{}
	var failures []error
	for _, answer := range Each(c.config.NameServers, func(addr string) (map[string]namesrv.Brokers, error) {
		return c.brokerTable(ctx, addr)
	}) {
		if errors.Is(answer.Err, fault.ErrUnsupported) {
			answer.Err = errors.New("this is a broker, not a name server; give its address to --broker")
		}
		if answer.Err != nil {
			failures = append(failures, fmt.Errorf("the name server %s: %w", answer.From, answer.Err))
		}
		for name, brokers := range answer.Value {
			addrs := map[int64]string{namesrv.MasterID: ""}
			maps.Copy(addrs, brokers.Addrs)
			for id, addr := range addrs {
				if at := (place{name, id}); found[at].Addr == "" {
					found[at] = Broker{Cluster: brokers.Cluster, Name: name, ID: id, Addr: addr}
				}
			}
		}
	}
	if err := errors.Join(failures...); ctx.Err() != nil {
		return nil, ctx.Err()
	} else if len(failures) == len(c.config.NameServers) && errors.Is(err, ErrUnreachable) {
		return nil, fmt.Errorf("%w\nis the broker running? Name its name server with --namesrv HOST:PORT or NAMESRV_ADDR, or the broker with --broker HOST:PORT", err)
	} else if len(failures) == len(c.config.NameServers) {
		return nil, err
	}
	for _, err := range failures {
		c.config.Warn("%v; going on with the other name servers", err)
	}
	return slices.SortedFunc(maps.Values(found), func(a, b Broker) int {
		return cmp.Or(cmp.Compare(a.Cluster, b.Cluster), cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID))
	}), nil
}

// brokerTable returns the brokers that one name server knows, by name.
func (c *Client) brokerTable(ctx context.Context, nameServer string) (map[string]namesrv.Brokers, error) {
	table, err := AskFor[struct {
		ByName map[string]namesrv.Brokers `json:"brokerAddrTable"`
	}](ctx, c, nameServer, wire.Command{Code: wire.ClusterInfo})
	return table.ByName, err
}

// AskFor is [Client.Ask] for a response whose body is JSON in RocketMQ's dialect.
func AskFor[Body any](ctx context.Context, c *Client, addr string, request wire.Command) (body Body, err error) {
	response, err := c.Ask(ctx, addr, request)
	if err != nil {
		return body, err
	}
	parsed, err := jsonfile.ParseLenient(response.Body)
	if err == nil {
		err = parsed.Decode(&body)
	}
	if err != nil {
		return body, fmt.Errorf("its answer to request %d can't be read: %w", request.Code, err)
	}
	return body, nil
}

// An Answer is what one server has said.
type Answer[Server, Value any] struct {
	From  Server
	Value Value
	Err   error
}

// maxAtOnce is how many servers [Each] asks at a time.
const maxAtOnce = 16

// Each asks the servers concurrently, so that those that are down cost one timeout between
// them. It returns the answers in the servers' order.
func Each[Server, Value any](servers []Server, ask func(Server) (Value, error)) []Answer[Server, Value] {
	answers := make([]Answer[Server, Value], len(servers))
	var asking errgroup.Group
	asking.SetLimit(maxAtOnce)
	for i, server := range servers {
		asking.Go(func() error {
			answers[i].From = server
			answers[i].Value, answers[i].Err = ask(server)
			return nil
		})
	}
	_ = asking.Wait() // the errors are in the answers
	return answers
}
