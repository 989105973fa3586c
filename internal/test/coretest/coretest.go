// Package coretest starts a broker's core on a real store, for the tests of the core
// and of its front ends.
package coretest

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/server/acl"
	"github.com/silo/silo/internal/server/brokerconf"
	"github.com/silo/silo/internal/server/catalog"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/store/engine"
	"github.com/silo/silo/internal/test/hooks"
	"github.com/silo/silo/internal/test/simfs"
	st "github.com/silo/silo/internal/test/storetest"
	"github.com/silo/silo/internal/vfs"
)

// BaseConf is a broker.conf for small files and sync flush, on a disk that may be nearly full.
const BaseConf = "brokerName=broker-a\nflushDiskType=SYNC_FLUSH\ncleanFileForciblyEnable=false\ndiskSpaceWarningLevelRatio=100\n" +
	"mappedFileSizeCommitLog=1048576\nmappedFileSizeConsumeQueue=20000\nmaxHashSlotNum=100\nmaxIndexNum=4000\n"

// Accounts is a plain_acl.yml with an account for each kind of right.
const Accounts = `
accounts:
  - {accessKey: root, secretKey: first, admin: true}
  - {accessKey: user, secretKey: second, defaultTopicPerm: PUB|SUB, defaultGroupPerm: SUB}
  - {accessKey: nobody, secretKey: third}
  - {accessKey: outsider, secretKey: fourth, defaultTopicPerm: PUB|SUB, topicPerms: [orders=DENY], groupPerms: [own=SUB]}
`

// Users is the lines of a broker.conf for ACL 2.0, with the super user root.
const Users = "authenticationEnabled=true\nauthorizationEnabled=true\n" + `initAuthenticationUser={"username":"root","password":"first"}`

// Policy takes its entries as "RESOURCE ACTION,ACTION [DECISION [ADDRESS...]]". They allow by default.
func Policy(policyType string, entries ...string) []acl.Policy {
	p := acl.Policy{Type: policyType}
	for _, text := range entries {
		words := strings.Fields(text)
		if len(words) == 2 {
			words = append(words, acl.Allow)
		}
		p.Entries = append(p.Entries, acl.Entry{Resource: words[0], Actions: strings.Split(words[1], ","), Decision: words[2], SourceIPs: words[3:]})
	}
	return []acl.Policy{p}
}

const maxResponseBytes = 4 << 20

// Setup describes a broker. The zero Setup has BaseConf and the topic orders, in a new directory.
type Setup struct {
	Conf     []string // further lines of broker.conf
	Topics   []string // besides orders
	Accounts string   // the text of plain_acl.yml, if there is access control
	History  bool     // see core.Config.KeepHistory
	Dir      string
	FS       vfs.FS // nil for the real disk
	// Options, if set, adjusts the store's options.
	Options func(*silo.Options)
}

// Broker is a running core and its store.
type Broker struct {
	*core.Core
	Store   *silo.Store
	Setup   Setup // with its Dir filled in, so that it starts this broker again
	ACLFile string
	Logs    st.LogLines

	stopping sync.Once
}

// Start returns a broker. Unless the test stops it, it must stop cleanly when the test ends.
func Start(t *testing.T, setup Setup) *Broker {
	t.Helper()
	ctx, confDir := t.Context(), t.TempDir()
	if setup.FS != nil {
		ctx, setup.Dir = hooks.WithFS(ctx, setup.FS), st.RigDir
	} else if setup.Dir == "" {
		setup.Dir = t.TempDir()
	}
	b := &Broker{Setup: setup}
	logger := slog.New(slog.NewTextHandler(&b.Logs, nil))

	path := filepath.Join(confDir, "broker.conf")
	st.WriteFile(t, path, BaseConf+strings.Join(setup.Conf, "\n"))
	file, err := brokerconf.Load(path, logger)
	st.Must(t, err)
	config := core.Config{Broker: file.Broker, File: file, KeepHistory: setup.History, MaxResponseBytes: maxResponseBytes, Logger: logger}
	for _, name := range append([]string{st.Orders.Topic}, setup.Topics...) {
		config.Topics = append(config.Topics, catalog.NewTopic(name, core.DefaultQueues))
	}
	if setup.Accounts != "" {
		b.ACLFile = filepath.Join(confDir, "plain_acl.yml")
		st.WriteFile(t, b.ACLFile, setup.Accounts)
		config.Access, err = acl.NewReloader(b.ACLFile, logger)
		st.Must(t, err)
	}

	options, err := file.Options(setup.Dir, false)
	st.Must(t, err)
	options.Paused, options.Logger, options.Replication = true, logger, config.Replication
	options.StoreHost = netip.MustParseAddrPort("127.0.0.1:10911") // it only goes into records
	if config.ServesReplicas {
		options.Replication.Listen = "127.0.0.1:0"
	}
	if setup.Options != nil {
		setup.Options(&options)
	}
	b.Store, err = silo.Open(ctx, setup.Dir, &options)
	st.Must(t, err)
	if b.Core, err = core.Start(ctx, engine.Of(b.Store), config); err != nil {
		t.Fatal(errors.Join(err, b.Store.Close()))
	}
	t.Cleanup(func() { st.Must(t, b.Stop()) })
	return b
}

// Stop closes the core and its store. Further calls return nil.
func (b *Broker) Stop() (err error) {
	b.stopping.Do(func() { err = errors.Join(b.Close(context.Background()), b.Store.Close()) })
	return err
}

// OffsetsByGroup returns the consumer offsets of a broker whose groups have one each.
func (b *Broker) OffsetsByGroup(t *testing.T) map[string]silo.QueueOffset {
	t.Helper()
	positions, err := b.Store.Positions(t.Context())
	st.Must(t, err)
	all := map[string]silo.QueueOffset{}
	for _, at := range positions {
		all[at.Group] = at.Next
	}
	return all
}

// FailingDisk returns a simulated disk on which each call of op fails, once fail has been called.
func FailingDisk(op simfs.Op, err error) (disk vfs.FS, fail func()) {
	var failing atomic.Bool
	return simfs.New(1).Start(func(call simfs.Call) error {
		if failing.Load() && call.Op == op {
			return err
		}
		return nil
	}), func() { failing.Store(true) }
}
