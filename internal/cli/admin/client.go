// Package admin is the client behind `silo admin`. It finds a cluster's brokers, and sends
// them requests over the remoting protocol.
package admin

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/server/api"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/server/remoting"
	"github.com/silo/silo/internal/server/remoting/wire"
)

// Config says which servers a client talks to, and how.
type Config struct {
	NameServers []string
	// Broker, if set, chooses one broker by HOST:PORT, or a master and its replicas by name.
	Broker string
	// Cluster, if set, chooses the brokers of one cluster.
	Cluster     string
	Credentials Credentials
	TLS         *tls.Config // nil for plain text
	// Timeout bounds each request, including the connecting.
	Timeout time.Duration
	// Warn is told of a problem that does not stop the command.
	Warn func(format string, args ...any)
}

// A Client keeps one connection to each server that it has asked. It is safe for concurrent use.
type Client struct {
	config      Config
	connections *wire.Server

	mu    sync.Mutex
	peers map[string]*wire.Peer // by address
}

// New returns a client, which connects to a server when it first needs to.
func New(config Config) *Client {
	return &Client{config: config, connections: wire.NewServer(wire.Config{}), peers: map[string]*wire.Peer{}}
}

// Close ends the connections, which cancels the requests that are still running on them.
func (c *Client) Close() { c.connections.Close() }

// Kinds of error, to be tested with [errors.Is]. A broker's refusal has the kind that it had in the core.
var (
	// ErrRocketMQ and ErrOlderSilo mean that a broker does not serve the operations of package api.
	ErrRocketMQ  = errors.New("this is a RocketMQ broker, and the command needs Silo; use mqadmin for it, or choose another with --broker or --cluster")
	ErrOlderSilo = errors.New("this is an older Silo, which can't do that; upgrade it, or use mqadmin for it")
	// ErrUnreachable means that a request was not sent.
	ErrUnreachable = errors.New("unreachable")
	// ErrNoAnswer means that a request was sent, and may or may not have been carried out.
	ErrNoAnswer = errors.New("no answer")
)

var errNameServer = errors.New("this is a name server, not a broker; give its address to --namesrv")

// Refused reports whether an error is a server's answer, and not the lack of one.
func Refused(err error) bool {
	_, answered := errors.AsType[*wire.Error](err)
	return answered
}

// TooLarge reports whether an operation has failed only because its result does not fit a frame.
func TooLarge(err error) bool {
	refusal, answered := errors.AsType[*wire.Error](err)
	return answered && refusal.Code == wire.TooLarge
}

// Ask sends a signed request to a broker or name server, and returns the response if it is a
// success. The error for any other response wraps a [wire.Error].
func (c *Client) Ask(ctx context.Context, addr string, request wire.Command) (*wire.Command, error) {
	limited, cancel := context.WithTimeout(ctx, c.config.Timeout)
	defer cancel()
	peer, err := c.connect(limited, addr)
	if ctx.Err() != nil {
		return nil, ctx.Err()
	} else if err != nil {
		return nil, fault.New(ErrUnreachable, "can't connect: %s", c.explain(err))
	}
	if who := c.config.Credentials; who.AccessKey != "" {
		request.Sign(who.AccessKey, who.SecretKey)
	}
	response, err := peer.Ask(limited, request)
	switch {
	case err != nil && ctx.Err() != nil:
		return nil, fault.New(ErrNoAnswer, "%w", ctx.Err())
	case err != nil:
		peer.Close() // so that the server stops working on it
		// The handshake is part of the first request, and the peer keeps only the text of its error.
		if _, why, untrusted := strings.Cut(err.Error(), "tls: failed to verify certificate: "); untrusted {
			return nil, fault.New(ErrUnreachable, "its certificate is not trusted (%s); give its authority with --tls-ca FILE, or accept any with --tls-insecure", why)
		}
		return nil, fault.New(ErrNoAnswer, "%s", c.explain(err))
	case response.Code != wire.Success:
		return nil, c.refusal(&wire.Error{Code: response.Code, Remark: response.Remark})
	}
	return response, nil
}

func (c *Client) connect(ctx context.Context, addr string) (*wire.Peer, error) {
	c.mu.Lock()
	peer := c.peers[addr]
	c.mu.Unlock()
	if peer != nil && !peer.Closed() {
		return peer, nil
	}
	peer, err := c.connections.Dial(ctx, addr, tlsFor(c.config.TLS, addr))
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.peers[addr] = peer // if two have dialled at once, the other's connection lasts until Close
	return peer, nil
}

// explain describes a failure of the network, with its cure.
func (c *Client) explain(err error) string {
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Sprintf("no answer within %v; check the address, or raise --timeout", c.config.Timeout)
	case errors.Is(err, syscall.ECONNREFUSED):
		return "nothing listens there"
	}
	return err.Error()
}

// refusal gives a response its kind, and adds the cure if that is one of the command's flags.
func (c *Client) refusal(response *wire.Error) error {
	text := response.Remark
	switch {
	case text == "":
		text = fmt.Sprintf("refused with code %d", response.Code)
	case response.Code != wire.NoPermission:
	case c.config.TLS == nil && strings.Contains(text, "TLS"):
		text += "; for silo admin, add --tls or --tls-ca FILE"
	case c.config.Credentials.AccessKey == "" && signatureWanted(text):
		text += "; name an account with --credentials FILE, or with " + AccessKeyVariable + " and " + SecretKeyVariable
	}
	return fault.New(errors.Join(remoting.KindOf(response.Code), response), "%s", text)
}

// signatureWanted tells a refusal by the access control list from one by a permission, which has the same code.
func signatureWanted(remark string) bool {
	remark = strings.ToLower(remark)
	return strings.Contains(remark, "sign") || strings.Contains(remark, "accesskey") || strings.Contains(remark, "username")
}

// Call carries an operation out on a broker.
func Call[Request, Result any](ctx context.Context, c *Client, b Broker, op api.Op[Request, Result], request Request) (result Result, err error) {
	if b.Addr == "" {
		return result, errNoMaster
	}
	body, err := json.Marshal(request)
	if err != nil {
		return result, err
	}
	response, err := c.Ask(ctx, b.Addr, wire.Command{Code: wire.Operation, Fields: wire.Fields{wire.Text(remoting.OperationField, op.Name)}, Body: body})
	// An operation may be refused as unsupported too, but only a refusal of the request itself names its code.
	if errors.Is(err, fault.ErrUnsupported) && strings.Contains(err.Error(), strconv.Itoa(int(wire.Operation))) {
		return result, foreign(err.Error())
	} else if err != nil {
		return result, err
	}
	if err := json.Unmarshal(response.Body, &result); err != nil {
		return result, fault.New(ErrNoAnswer, "its answer to %s can't be read: %v", op.Name, err)
	}
	return result, nil
}

// foreign tells from the wording of a refusal what kind of server does not know [wire.Operation].
func foreign(remark string) error {
	switch {
	case strings.Contains(remark, "name server"):
		return errNameServer
	case strings.Contains(remark, "Silo"):
		return ErrOlderSilo
	}
	return ErrRocketMQ
}

// All returns the items of all pages of a list. request makes the request for one page.
func All[Request, Item any](ctx context.Context, c *Client, b Broker, op api.Op[Request, core.Page[Item]], request func(core.Listing) Request) ([]Item, error) {
	items := []Item{}
	for {
		page, err := Call(ctx, c, b, op, request(core.Listing{Offset: len(items), Limit: core.MaxPageItems}))
		if err != nil {
			return nil, err
		}
		if items = append(items, page.Items...); len(page.Items) == 0 || len(items) >= page.Total {
			return items, nil
		}
	}
}
