package core

import (
	"context"
	"errors"
	"fmt"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/server/acl"
)

var errNoUsers = fault.New(fault.ErrUnsupported, "this broker keeps no users of ACL 2.0; set authenticationEnabled=true and initAuthenticationUser in broker.conf, or edit plain_acl.yml")

// usersFor returns the users, if the caller may do that to them.
func (c *Core) usersFor(from Caller, a acl.Action) (*acl.Users, error) {
	if err := c.MayOnCluster(from, a); err != nil {
		return nil, err
	}
	if c.access.Users() == nil {
		return nil, errNoUsers
	}
	return c.access.Users(), nil
}

// Users returns the users of ACL 2.0 with their policies. See [acl.Users.All].
func (c *Core) Users(from Caller) ([]acl.User, error) {
	users, err := c.usersFor(from, acl.Get)
	if err != nil {
		return nil, err
	}
	all, entries := users.All(from.Account), 0
	for _, u := range all {
		for _, p := range u.Policies {
			entries += len(p.Entries)
		}
	}
	if err := from.reserveList(len(all) + entries/4); err != nil {
		return nil, err
	}
	return all, nil
}

// CreateUser adds a user.
func (c *Core) CreateUser(from Caller, u acl.User) error {
	return c.editUser(from, u.Name, "a user is created", func(users *acl.Users) error { return users.Create(from.Account, u) })
}

// UpdateUser sets those of a user's password, type and status that are given.
func (c *Core) UpdateUser(from Caller, u acl.User) error {
	return c.editUser(from, u.Name, "a user is changed", func(users *acl.Users) error { return users.Update(from.Account, u) })
}

// DeleteUser removes a user and its policies.
func (c *Core) DeleteUser(from Caller, name string) error {
	return c.editUser(from, name, "a user is deleted", func(users *acl.Users) error { return users.Delete(from.Account, name) })
}

// Grant adds to a user's policies. See [acl.Users.Grant].
func (c *Core) Grant(from Caller, name string, policies []acl.Policy) error {
	return c.editUser(from, name, "a user's policies are changed", func(users *acl.Users) error { return users.Grant(name, policies) })
}

// Revoke removes from a user's policies. See [acl.Users.Revoke].
func (c *Core) Revoke(from Caller, name, policyType, resource string) error {
	return c.editUser(from, name, "a user's policies are changed", func(users *acl.Users) error { return users.Revoke(name, policyType, resource) })
}

// editUser works on a replica too, until its next copy, because mqadmin sends a change to every
// broker of a cluster. The copy of that change from the master may have come first.
func (c *Core) editUser(from Caller, name, done string, edit func(*acl.Users) error) error {
	users, err := c.usersFor(from, acl.Update)
	if err != nil {
		return err
	}
	if err := from.Account.Manager(); err != nil {
		return err
	}
	switch err = edit(users); {
	case err == nil:
		c.config.Logger.Info(done, "user", fmt.Sprintf("%.255s", name), "by", from.String())
	case errors.Is(err, acl.ErrUnchanged), errors.Is(err, acl.ErrAlready) && c.IsReplica():
		return nil
	}
	return err
}

func (m *Mirror) copyUsers(ctx context.Context) error {
	ours := m.core.access.Users()
	if ours == nil {
		return nil
	}
	theirs, err := m.master.Users(ctx)
	if err == nil {
		err = ours.Replace(theirs)
	}
	if err != nil {
		return fmt.Errorf("the master's users are not copied, which needs innerClientAuthenticationCredentials to name a super user there: %w", err)
	}
	return nil
}
