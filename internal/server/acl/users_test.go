package acl_test

import (
	"bytes"
	"errors"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/server/acl"
	"github.com/silo/silo/internal/store/checkpoint"
	"github.com/silo/silo/internal/test/coretest"
	"github.com/silo/silo/internal/test/simfs"
	st "github.com/silo/silo/internal/test/storetest"
	"github.com/silo/silo/internal/vfs"
)

var (
	enforced = acl.Settings{Keep: true, Authenticate: true, Authorize: true, Initial: acl.Credentials{Name: "root", Password: "hush"}}
	client   = netip.MustParseAddr("192.0.2.7")
)

func newDir(t *testing.T) checkpoint.Dir { return checkpoint.Dir{FS: vfs.OS, Path: t.TempDir()} }

func simulatedDir(t *testing.T, fsys vfs.FS) checkpoint.Dir {
	st.Must(t, vfs.MkdirSynced(fsys, st.RigDir))
	return checkpoint.Dir{FS: fsys, Path: st.RigDir}
}

// open also makes the user u, with those entries.
func open(t *testing.T, dir checkpoint.Dir, settings acl.Settings, plain *acl.Reloader, entries ...string) *acl.Guard {
	t.Helper()
	g, err := acl.Open(dir, settings, plain)
	st.Must(t, err)
	if len(entries) > 0 {
		st.Must(t, g.Users().Create(nil, acl.User{Name: "u", Password: "hush"}))
		st.Must(t, g.Users().Grant("u", coretest.Policy("", entries...)))
	}
	return g
}

func authenticate(g *acl.Guard, code int, name, password string) (*acl.Account, error) {
	return g.Authenticate(client, code, name, func(secret string) bool { return secret == password })
}

func TestTheMostSpecificEntryDecides(t *testing.T) {
	for entries, allowed := range map[string]bool{
		"Topic:orders Pub": true, "topic:orders pub allow": true, "Topic:o* All": true, "Topic:orders* Pub": true, "Topic:* Pub": true, "* Pub": true,
		"Topic:order Pub": false, "Topic:Orders Pub": false, "Group:orders Pub": false, "Namespace:* All": false, "Topic:orders Sub,Get": false,
		"* All Deny;Topic:* Pub": true, "Topic:* Pub Deny;Topic:o* Pub": true, "Topic:o* Pub Deny;Topic:or* Pub": true, "Topic:orders* Pub Deny;Topic:orders Pub": true,
		"* All;Topic:* Pub Deny": false, "Topic:orders Pub;Topic:orders Pub Deny": false, "Topic:orders Pub Deny;Topic:orders Pub": false,
		"* All;Topic:orders Sub Deny": true, "* All;Topic:orders Pub Deny 192.0.2.8": true,
		"* Pub Allow ::1 192.0.2.7": true, "* Pub Allow 192.0.2.9/24": true, "* Pub Allow 192.0.3.0/24": false, "* Pub Allow ::/0": false,
	} {
		g := open(t, simulatedDir(t, simfs.New(1).Start(nil)), enforced, nil, strings.Split(entries, ";")...)
		for _, from := range []netip.Addr{client, netip.AddrFrom16(client.As16())} {
			if err := g.Account(from, "u").Topic("orders", acl.Publish); (err == nil) != allowed {
				t.Errorf("with %q from %v: got %v", entries, from, err)
			}
		}
	}
}

func TestTheDefaultPolicyCountsOnlyWithoutACustomEntry(t *testing.T) {
	g := open(t, newDir(t), enforced, nil, "Topic:* Pub Deny")
	st.Must(t, g.Users().Grant("u", coretest.Policy(acl.Default, "Topic:orders All")))
	st.WantError(t, g.Account(client, "u").Topic("orders", acl.Publish), acl.ErrUnauthorized, "Topic:* is Deny")
	st.Must(t, g.Account(client, "u").Topic("orders", acl.Subscribe))
}

// RocketMQ accepts most of these, and means something else by them.
func TestWhatIsMisspelledIsRefused(t *testing.T) {
	users := open(t, newDir(t), enforced, nil, "Topic:orders Pub").Users()
	before := users.All(nil)
	for words, err := range map[string]error{
		`action "Publish"`:       users.Grant("u", coretest.Policy("", "Topic:a Sub,Publish Deny")),
		`"Topic:a*b*" is not`:    users.Grant("u", coretest.Policy("", "Topic:a*b* Sub")),
		`policy type "Standard"`: users.Grant("u", coretest.Policy("Standard", "Topic:a Sub")),
		`address "localhost/8"`:  users.Grant("u", coretest.Policy("", "Topic:a Sub Allow localhost/8")),
		`"orders" is not`:        users.Revoke("u", "", "orders"),
		`user status "disabled"`: users.Update(nil, acl.User{Name: "u", Status: "disabled"}),
		`user type "admin"`:      users.Create(nil, acl.User{Name: "v", Password: "p", Type: "admin"}),
		"no control character":   users.Create(nil, acl.User{Name: "v\n", Password: "p"}),
		"UTF-8":                  users.Create(nil, acl.User{Name: "v", Password: "\xff"}),
	} {
		st.WantError(t, err, acl.ErrDenied, words)
	}
	st.WantEqual(t, "the users", users.All(nil), before)
}

func TestTheLastSuperUserStays(t *testing.T) {
	users := open(t, newDir(t), enforced, nil).Users()
	st.Must(t, users.Create(nil, acl.User{Name: "spare", Password: "p", Type: acl.Super, Status: acl.Disabled}))
	for _, err := range []error{
		users.Delete(nil, "root"), users.Update(nil, acl.User{Name: "root", Type: acl.Normal}), users.Update(nil, acl.User{Name: "root", Status: acl.Disabled}),
	} {
		st.WantError(t, err, acl.ErrDenied, "last enabled super user")
	}
	st.WantError(t, users.Replace(nil), fault.ErrInvalid, "super user")
	st.Must(t, users.Update(nil, acl.User{Name: "spare", Status: acl.Enabled}))
	st.Must(t, users.Delete(nil, "root"))
}

func TestUsersAreKeptInAPrivateFile(t *testing.T) {
	dir := newDir(t)
	users := open(t, dir, enforced, nil, "Topic:orders Pub Deny 192.0.2.0/24").Users()
	st.Must(t, users.Update(nil, acl.User{Name: "root", Password: "<changed>"}))
	st.WantEqual(t, "the users after a start", open(t, dir, enforced, nil).Users().All(nil), users.All(nil))
	info, err := os.Stat(dir.Join(checkpoint.AccountsFile))
	st.Must(t, err)
	st.WantEqual(t, "the file's mode", info.Mode(), 0o600)
}

func TestADamagedFileRefusesTheStart(t *testing.T) {
	dir := simulatedDir(t, simfs.New(1).Start(nil))
	want := open(t, dir, enforced, nil, "* All", "Topic:orders Pub Deny").Users().All(nil)
	path := dir.Join(checkpoint.AccountsFile)
	whole, err := vfs.ReadFile(dir.FS, path, 1<<20)
	st.Must(t, err)
	for i := range len(whole) - 1 {
		flipped := bytes.Clone(whole)
		flipped[i] ^= 1
		for _, damaged := range [][]byte{whole[:i], flipped} {
			st.Must(t, vfs.Replace(dir.FS, path, damaged))
			if g, err := acl.Open(dir, enforced, nil); err == nil {
				st.WantEqual(t, "the users of "+string(damaged), g.Users().All(nil), want)
			} else if !strings.Contains(err.Error(), path) || strings.Contains(err.Error(), "hush") {
				t.Fatalf("with %s: got %v", damaged, err)
			}
		}
	}
}

func TestAChangeThatIsNotDurableHasNoEffect(t *testing.T) {
	for _, op := range []simfs.Op{simfs.OpSync, simfs.OpSyncDir} {
		disk, fail := coretest.FailingDisk(op, syscall.EIO)
		g := open(t, simulatedDir(t, disk), enforced, nil, "Topic:orders Pub")
		fail()
		st.WantError(t, g.Users().Grant("u", coretest.Policy("", "* All")), syscall.EIO)
		st.WantError(t, g.Account(client, "u").Topic("other", acl.Publish), acl.ErrUnauthorized)
	}
}

func TestSettingsSayWhatIsChecked(t *testing.T) {
	dir := newDir(t)
	open(t, dir, enforced, nil, "Topic:orders Pub")
	listed := enforced
	listed.Unsigned, listed.Unchecked = []int{28}, []int{28, 31}
	for _, test := range []struct {
		settings       acl.Settings
		code           int
		name, password string
		want           error
	}{
		{acl.Settings{Keep: true}, 10, "", "", nil},
		{acl.Settings{Keep: true, Authenticate: true}, 10, "u", "hush", nil},
		{acl.Settings{Keep: true, Authenticate: true}, 10, "u", "wrong", acl.ErrUnauthorized},
		{listed, 10, "u", "hush", acl.ErrUnauthorized},
		{listed, 0, "", "", acl.ErrUnauthorized},
		{listed, 28, "", "", nil},
		{listed, 31, "u", "hush", nil},
		{listed, 31, "unknown", "", acl.ErrUnauthorized},
	} {
		account, err := authenticate(open(t, dir, test.settings, nil), test.code, test.name, test.password)
		if err == nil {
			err = account.Topic("other", acl.Publish)
		}
		if !errors.Is(err, test.want) {
			t.Errorf("%+v: got %v", test, err)
		}
	}
	st.WantError(t, st.ErrorOf(acl.Open(newDir(t), acl.Settings{Keep: true, Authenticate: true}, nil)), fault.ErrInvalid, "initAuthenticationUser")
}

func TestUsersWorkBesidePlainAccounts(t *testing.T) {
	path := filepath.Join(t.TempDir(), "plain_acl.yml")
	st.WriteFile(t, path, coretest.Accounts+"  - {accessKey: limited, secretKey: fifth, admin: true, topicPerms: [orders=DENY]}")
	plain, err := acl.NewReloader(path, slog.New(slog.DiscardHandler))
	st.Must(t, err)
	g := open(t, newDir(t), enforced, plain, "Cluster:* All")
	st.Must(t, st.ErrorOf(authenticate(g, 10, "user", "second")))
	st.Must(t, st.ErrorOf(authenticate(g, 10, "root", "hush")))
	st.WantError(t, st.ErrorOf(authenticate(g, 10, "root", "first")), acl.ErrUnauthorized)
	st.WantError(t, g.Account(client, "limited").Manager(), acl.ErrUnauthorized, "topicPerms")

	replacement := acl.User{Name: "user", Password: "second", Status: acl.Disabled}
	st.WantError(t, g.Users().Create(g.Account(client, "u"), replacement), acl.ErrUnauthorized, "plain_acl.yml")
	st.Must(t, g.Users().Create(g.Account(client, "root"), replacement))
	st.WantError(t, st.ErrorOf(authenticate(g, 10, "user", "second")), acl.ErrUnauthorized, "disabled")
	st.WantError(t, st.ErrorOf(g.SignIn(client, "user", "second")), acl.ErrUnauthorized)
}

func TestUsersThatAreOnlyKeptDoNotPassForAnImport(t *testing.T) {
	dir := newDir(t)
	st.Must(t, os.MkdirAll(dir.Join(checkpoint.RocksUsersDir), 0o777))
	st.WriteFile(t, dir.Join(checkpoint.RocksUsersDir, "CURRENT"), "x")
	open(t, dir, acl.Settings{Keep: true, Initial: enforced.Initial}, nil)
	st.WantError(t, st.ErrorOf(acl.Open(dir, enforced, nil)), fault.ErrUnsupported, "silo admin user import")

	twice := acl.User{Name: "old", Password: "p", Type: acl.Super, Policies: append(coretest.Policy("", "* Pub"), coretest.Policy("", "* Sub")...)}
	st.WantError(t, acl.Import(dir, []acl.User{twice}), fault.ErrInvalid, `"old"`, "two policies")
	st.Must(t, acl.Import(dir, []acl.User{{Name: "old", Password: "p", Type: acl.Super}}))
	st.Must(t, st.ErrorOf(authenticate(open(t, dir, enforced, nil), 10, "old", "p")))
}
