package acl

import (
	"cmp"
	"errors"
	"maps"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/store/checkpoint"
)

var (
	// ErrAlready is the ErrDenied of creating a user that exists, or of deleting policies that do not.
	ErrAlready = fault.New(ErrDenied, "done already")
	// ErrUnchanged is the result of a change that is allowed, and makes no difference. Its request succeeds.
	ErrUnchanged = errors.New("nothing has changed")
)

func ignoreUnchanged(err error) error {
	if errors.Is(err, ErrUnchanged) {
		return nil
	}
	return err
}

// Users is the users of a broker, which it keeps in its store's directory. It is safe for
// concurrent use. A change is durable before it takes effect. The methods that make one take
// the account that asks for it, which the caller has authorized to update the cluster.
type Users struct {
	dir     checkpoint.Dir
	plain   *Reloader
	editing sync.Mutex
	table   atomic.Pointer[table]
}

// openUsers loads the file, and creates those of the initial users that it lacks.
func openUsers(dir checkpoint.Dir, plain *Reloader, initial ...Credentials) (*Users, error) {
	loaded, err := loadTable(dir)
	if err != nil {
		return nil, err
	}
	s := &Users{dir: dir, plain: plain}
	s.table.Store(&loaded)
	return s, ignoreUnchanged(s.edit(func(t table) error {
		for _, who := range initial {
			if who.Name != "" && t[who.Name] == nil {
				if err := t.put(User{Name: who.Name, Password: who.Password, Type: Super}); err != nil {
					return err
				}
			}
		}
		return nil
	}))
}

func (s *Users) current() table {
	if s == nil {
		return nil
	}
	return *s.table.Load()
}

func (t table) put(u User) error {
	checked, err := u.checked()
	if err == nil {
		t[u.Name] = checked
	}
	return err
}

func (s *Users) edit(change func(table) error) error {
	s.editing.Lock()
	defer s.editing.Unlock()
	old := s.current()
	next := maps.Clone(old)
	if err := change(next); err != nil {
		return err
	} else if reflect.DeepEqual(next, old) {
		return ErrUnchanged
	}
	if last := old.firstSuper(); last != nil && next.firstSuper() == nil {
		return fault.New(ErrDenied, "%s is the last enabled super user, and nobody could make another; create another first", last.Name)
	}
	// A full disk must not keep anybody from shutting out the user who fills it.
	if err := s.dir.WithRoom(func() error { return next.save(s.dir) }); err != nil {
		return err
	}
	s.table.Store(&next)
	return nil
}

// All returns the users by name. Only a super user sees the passwords of others, with which
// anybody could become one. The caller must not change the policies.
func (s *Users) All(by *Account) []User {
	users := s.current().sorted()
	for i, u := range users {
		if !by.isSuper() && (!by.isUser() || u.Name != by.key) {
			users[i].Password = ""
		}
	}
	return users
}

// errMakesSuper has no kind, because RocketMQ answers it with SYSTEM_ERROR.
var (
	errMakesSuper   = errors.New("only a super user can make a super user")
	errChangesSuper = fault.New(ErrUnauthorized, "only a super user can change or delete a super user")
)

func noUser(name string) error {
	return fault.New(ErrDenied, "the user %.80q does not exist; create it first", name)
}

// Create adds a user, without policies.
func (s *Users) Create(by *Account, u User) error {
	return s.edit(func(t table) error {
		switch {
		case !by.isSuper() && strings.EqualFold(u.Type, Super):
			return errMakesSuper
		case !by.isSuper() && s.plain.List().Account(u.Name) != nil:
			return fault.New(ErrUnauthorized, "only a super user can make a user that replaces the account %s of plain_acl.yml", u.Name)
		case t[u.Name] != nil:
			return fault.New(ErrAlready, "the user %s exists already", u.Name)
		}
		u.Policies = nil
		return t.put(u)
	})
}

// Update sets those of a user's password, type and status that are given.
func (s *Users) Update(by *Account, change User) error {
	return s.edit(func(t table) error {
		old := t[change.Name]
		switch {
		case !by.isSuper() && strings.EqualFold(change.Type, Super):
			return errMakesSuper
		case old == nil:
			return noUser(change.Name)
		case !by.isSuper() && old.Type == Super:
			return errChangesSuper
		case isBlank(change.Password):
			change.Password = old.Password
		}
		change.Type, change.Status, change.Policies = cmp.Or(change.Type, old.Type), cmp.Or(change.Status, old.Status), old.Policies
		return t.put(change)
	})
}

// Delete removes a user and its policies, if there is one.
func (s *Users) Delete(by *Account, name string) error {
	return s.edit(func(t table) error {
		if old := t[name]; old != nil && old.Type == Super && !by.isSuper() {
			return errChangesSuper
		}
		delete(t, name)
		return nil
	})
}

// editPolicies replaces a user's policies by what change returns.
func (s *Users) editPolicies(name string, change func([]Policy) ([]Policy, error)) error {
	return s.edit(func(t table) (err error) {
		if t[name] == nil {
			return noUser(name)
		}
		u := t[name].User
		if u.Policies, err = change(u.Policies); err != nil {
			return err
		}
		return t.put(u)
	})
}

// Grant adds entries to a user's policies. Each replaces the entry for the same resource.
func (s *Users) Grant(name string, policies []Policy) error {
	added, _, err := compile(policies)
	if err != nil {
		return err
	} else if len(added) == 0 {
		return fault.New(ErrDenied, "the policies have no entry; give at least one")
	}
	return s.editPolicies(name, func(old []Policy) ([]Policy, error) { return merged(old, added), nil })
}

// Revoke removes a policy's entry for a resource, or without a resource all of a user's policies.
func (s *Users) Revoke(name, kind, resource string) error {
	return s.editPolicies(name, func(old []Policy) (_ []Policy, err error) {
		if len(old) == 0 {
			return nil, fault.New(ErrAlready, "the user %s has no policies", name)
		} else if isBlank(resource) {
			return nil, nil
		}
		if kind, err = policyType(kind); err != nil {
			return nil, err
		}
		// RocketMQ takes a resource that it can't read for none, and deletes everything.
		resource, err = Pattern(resource)
		return without(old, kind, resource), err
	})
}

// Replace makes the users equal to those of a master.
func (s *Users) Replace(users []User) error {
	theirs, err := copiedTable(users)
	if err != nil {
		return err
	}
	return ignoreUnchanged(s.edit(func(t table) error {
		clear(t)
		maps.Copy(t, theirs)
		return nil
	}))
}
