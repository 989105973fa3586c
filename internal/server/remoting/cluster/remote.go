package cluster

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/server/remoting/wire"
)

const askTimeout = 5 * time.Second

// remote is another server of the cluster, which is dialled when it is needed. It
// is not safe for concurrent use.
type remote struct {
	node *Node
	addr string
	peer *wire.Peer
}

func (r *remote) connected() bool { return r.peer != nil && !r.peer.Closed() }

func (r *remote) disconnect() {
	if r.peer != nil {
		r.peer.Close()
	}
}

// signed signs with the account that the brokers of a cluster share.
func (n *Node) signed(c wire.Command) wire.Command {
	if own := n.Core.Access().Own(); own.Name != "" {
		c.Sign(own.Name, own.Password)
	}
	return c
}

// ask returns the response if it is a success.
func (r *remote) ask(ctx context.Context, c wire.Command) (answer *wire.Command, err error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	if !r.connected() {
		if r.peer, err = r.node.client.Dial(ctx, r.addr, r.clientTLS()); err != nil {
			return nil, err
		}
	}
	if answer, err = r.peer.Ask(ctx, r.node.signed(c)); err != nil {
		r.disconnect()
		return nil, err
	}
	if err = answer.Err(); err != nil {
		return nil, fault.New(core.ErrRefused, "%s refuses request %d: %w", r.addr, c.Code, err)
	}
	return answer, nil
}

// clientTLS trusts the system's authorities, and those of the broker's own certificate.
func (r *remote) clientTLS() *tls.Config {
	if r.node.Certificate == nil {
		return nil
	}
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	for _, der := range r.node.Certificate().Certificate {
		if certificate, err := x509.ParseCertificate(der); err == nil {
			roots.AddCert(certificate)
		}
	}
	host, _, _ := net.SplitHostPort(r.addr)
	return &tls.Config{RootCAs: roots, ServerName: host, MinVersion: tls.VersionTLS12}
}
