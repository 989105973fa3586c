package acl

import (
	"crypto/sha256"
	"crypto/subtle"
	"net/netip"
	"slices"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/store/checkpoint"
)

// Credentials are what a request is signed with. The zero value is none.
type Credentials struct{ Name, Password string }

// Settings are those of ACL 2.0 in broker.conf.
type Settings struct {
	// Keep lets users be managed, as it does before Authenticate is turned on. Authorize
	// implies Authenticate, which implies Keep.
	Keep, Authenticate, Authorize bool
	// Initial and Inner are created as super users, unless they exist. The broker signs its own requests as Inner.
	Initial, Inner Credentials
	// Unsigned is the request codes that need no account, and Unchecked those that need no policy.
	Unsigned, Unchecked []int
}

// Guard finds the account of a request among a broker's users and its plain_acl.yml. If both
// have a name, the user counts. It is safe for concurrent use.
type Guard struct {
	settings Settings
	plain    *Reloader
	users    *Users // nil unless they are kept
}

// Open loads the users in a store's directory. plain may be nil.
func Open(dir checkpoint.Dir, settings Settings, plain *Reloader) (_ *Guard, err error) {
	g := &Guard{settings: settings, plain: plain}
	if !settings.Keep {
		return g, nil
	}
	// A file with only the initial users would pass for an import.
	if err := CheckImported(dir); err != nil && settings.Authenticate {
		return nil, err
	} else if err != nil {
		return g, nil //nolint:nilerr // nobody needs the users yet, and the store has logged the cure
	}
	if g.users, err = openUsers(dir, plain, settings.Initial, settings.Inner); err != nil {
		return nil, err
	}
	if settings.Authenticate && plain == nil && len(g.users.current()) == 0 {
		return nil, fault.Invalid(`authenticationEnabled=true turns on ACL 2.0, and there is no user who could sign in; add initAuthenticationUser={"username":"NAME","password":"PASSWORD"} to broker.conf`)
	}
	return g, nil
}

// Active reports whether callers need an account.
func (g *Guard) Active() bool { return g.plain != nil || g.settings.Authenticate }

// Users returns nil if the broker keeps none.
func (g *Guard) Users() *Users { return g.users }

// Account returns the account of a key as a request from that address would have it, or nil
// if there is none or it is disabled.
func (g *Guard) Account(from netip.Addr, key string) *Account {
	u := g.user(key)
	switch {
	case u == nil:
		return g.plain.List().Account(key)
	case u.Status == Disabled:
		return nil
	}
	return g.accountOf(u, from)
}

func (g *Guard) accountOf(u *user, from netip.Addr) *Account {
	return &Account{key: u.Name, secret: u.Password, user: u, from: from.Unmap().WithZone(""), unchecked: !g.settings.Authorize || u.Type == Super}
}

func (g *Guard) user(name string) *user {
	if !g.settings.Authenticate {
		return nil
	}
	return g.users.current()[name]
}

// Authenticate returns the account that a request comes from. signedWith checks the request's
// signature, which each protocol computes in its own way. code is 0 for a gRPC call.
func (g *Guard) Authenticate(from netip.Addr, code int, key string, signedWith func(secret string) bool) (*Account, error) {
	list, u := g.plain.List(), g.user(key)
	switch {
	case slices.Contains(g.settings.Unsigned, code):
		return nil, nil
	case !g.settings.Authenticate, list != nil && (u == nil || list.trusted.match(from)):
		return list.Authenticate(from, key, signedWith)
	case key == "":
		return nil, errUnsigned
	case u == nil || !signedWith(u.Password):
		return nil, wrongKey(key)
	case u.Status == Disabled:
		return nil, fault.New(ErrUnauthorized, "%s is disabled; a super user can enable it", Subject(key))
	}
	account := g.accountOf(u, from)
	account.unchecked = account.unchecked || slices.Contains(g.settings.Unchecked, code)
	return account, nil
}

// SignIn returns the account that has that name and password. It trusts no address.
func (g *Guard) SignIn(from netip.Addr, name, password string) (*Account, error) {
	if !g.Active() {
		return nil, nil
	}
	// Digests have one length, so the time that this takes tells nothing about the password.
	account := g.Account(from, name)
	given, kept := sha256.Sum256([]byte(password)), sha256.Sum256([]byte(account.Secret()))
	if subtle.ConstantTimeCompare(given[:], kept[:]) == 0 || account == nil {
		return nil, fault.New(ErrUnauthorized, "the name is unknown or disabled, or the password is wrong")
	}
	return account, nil
}

// Own returns what the broker signs its own requests with, which the brokers of a cluster share.
func (g *Guard) Own() Credentials {
	admin := g.plain.List().FirstAdmin()
	if g.settings.Inner.Name != "" && (g.settings.Authenticate || admin == nil) {
		return g.settings.Inner
	}
	if admin != nil || !g.settings.Authenticate {
		return Credentials{admin.Key(), admin.Secret()}
	}
	// The initial user comes first: a replica that signed as one whom its master has deleted could never learn of that.
	u := g.user(g.settings.Initial.Name)
	if !u.isActiveSuper() {
		u = g.users.current().firstSuper()
	}
	if u == nil {
		return Credentials{}
	}
	return Credentials{u.Name, u.Password}
}
