package console

import (
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"github.com/silo/silo"
	"github.com/silo/silo/broker"
	"github.com/silo/silo/internal/server/acl"
	st "github.com/silo/silo/internal/test/storetest"
	"github.com/silo/silo/internal/test/wiretest"
)

// accounts is a plain_acl.yml. Each password is the name and "-secret".
const accounts = `
accounts:
  - {accessKey: operator, secretKey: operator-secret, admin: true}
  - {accessKey: reader, secretKey: reader-secret, topicPerms: [orders=SUB], groupPerms: [shipping=SUB]}
  - {accessKey: sender, secretKey: sender-secret, topicPerms: [orders=PUB]}
  - {accessKey: nobody, secretKey: nobody-secret}
`

// A rig is a broker in this process, and a tab for its console.
type rig struct {
	*tab
	broker *broker.Broker
	store  *silo.Store
	admin  *acl.Account // nil without accounts
}

// An option changes the broker's Config.
type option func(*testing.T, *broker.Config)

func withAccounts(t *testing.T, config *broker.Config) {
	config.ACLFile = filepath.Join(t.TempDir(), "plain_acl.yml")
	st.Must(t, os.WriteFile(config.ACLFile, []byte(accounts), 0o600))
}

// withTopics takes topics as --topic does.
func withTopics(topics ...string) option {
	return func(_ *testing.T, config *broker.Config) { config.Topics = append(config.Topics, topics...) }
}

// start returns an empty broker, and a tab that has opened no page yet. The test runs in parallel with the others.
func start(t *testing.T, options ...option) *rig {
	t.Helper()
	t.Parallel()
	config := broker.Config{Dir: t.TempDir(), Console: "127.0.0.1:0", Store: &silo.Options{
		Flush: silo.FlushAsync, SegmentBytes: 16 << 20, QueueFileBytes: 20 << 10, IndexSlots: 1 << 10, IndexEntries: 1 << 16,
		FullPercent: 100, // or the overview would warn if the disk were 85% full
	}}
	for _, apply := range options {
		apply(t, &config)
	}
	b, err := broker.Start(t.Context(), config)
	st.Must(t, err)
	t.Cleanup(func() { st.Must(t, b.Close()) }) // after the tab, which is added later
	r := &rig{tab: newTab(t, "http://"+b.ConsoleAddr()), broker: b, store: b.Store()}
	if config.ACLFile != "" {
		file, err := acl.NewReloader(config.ACLFile, slog.New(slog.DiscardHandler))
		st.Must(t, err)
		r.admin = file.List().Account("operator")
	}
	return r
}

// dial returns a remoting connection with all rights.
func (r *rig) dial() *wiretest.Client {
	r.t.Helper()
	c := wiretest.Dial(r.t, r.broker.Addr())
	c.Account = r.admin
	return c
}

// signIn signs in as one of [accounts].
func (r *rig) signIn(name string) {
	r.t.Helper()
	r.open("/")
	r.fill("css:main input:not([type=password])", name)
	r.fill("css:input[type=password]", name+"-secret")
	r.follow("Sign in")
}
