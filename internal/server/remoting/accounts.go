package remoting

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/server/acl"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/server/remoting/wire"
)

// withUser is for a request that names a user.
func withUser(h func(call, string) (reply, error)) handler {
	return withField("username", func(c call, name string) (reply, error) {
		if strings.TrimSpace(name) == "" {
			return reply{}, fault.Invalid("the username is blank")
		}
		return h(c, name)
	})
}

// withSubject is for a request about policies. It passes the name of their user to h.
func withSubject(h func(call, string) (reply, error)) handler {
	return withField("subject", func(c call, subject string) (reply, error) {
		name, err := acl.UserOf(subject)
		if err != nil {
			return reply{}, err
		}
		return h(c, name)
	})
}

// putUser creates or updates.
func putUser(c call, name string) (reply, error) {
	var u acl.User
	if _, err := decode(c.Request, &u); err != nil { // which may quote the password
		return reply{}, fault.Invalid("the body of request %d must be a JSON object with password, userType and userStatus", c.Code)
	}
	u.Name = strings.Clone(name)
	put := c.core.UpdateUser
	if c.Code == wire.CreateUser {
		put = c.core.CreateUser
	}
	return c.Throttle(func() (reply, error) { return reply{}, put(c.from, u) })
}

func deleteUser(c call, name string) (reply, error) { return reply{}, c.core.DeleteUser(c.from, name) }

// getUser answers without a body if there is no such user.
func getUser(c call, name string) (reply, error) {
	u, found, err := c.user(name)
	if !found {
		return reply{}, err
	}
	u.Policies = nil
	return jsonReply(u), nil
}

func (c call) user(name string) (_ acl.User, found bool, err error) {
	users, err := c.core.Users(c.from)
	if i := slices.IndexFunc(users, func(u acl.User) bool { return u.Name == name }); i >= 0 {
		return users[i], true, nil
	}
	return acl.User{}, false, err
}

// passes reports whether a text contains the filter that a field has, if any.
func (c call) passes(field, text string) bool {
	filter := c.Fields.Get(field)
	return strings.TrimSpace(filter) == "" || strings.Contains(text, filter)
}

func listUsers(c call) (reply, error) {
	users, err := c.core.Users(c.from)
	for i := range users {
		users[i].Policies = nil
	}
	return listReply(slices.DeleteFunc(users, func(u acl.User) bool { return !c.passes("filter", u.Name) }), err)
}

// listReply has no body for an empty list, as in RocketMQ.
func listReply[T any](list []T, err error) (reply, error) {
	if err != nil || len(list) == 0 {
		return reply{}, err
	}
	body, err := json.Marshal(list)
	return reply{Body: body}, err
}

// putACL creates or updates, which RocketMQ does alike. As there, the body's subject comes before the header's.
func putACL(c call) (reply, error) {
	var body acl.ACL
	if _, err := decode(c.Request, &body); err != nil {
		return reply{}, err
	}
	name, err := acl.UserOf(body.Subject)
	if err != nil && c.Fields.Get("subject") != "" {
		name, err = acl.UserOf(c.Fields.Get("subject"))
	}
	if err != nil {
		return reply{}, err
	}
	return c.Throttle(func() (reply, error) { return reply{}, c.core.Grant(c.from, name, body.Policies) })
}

func deleteACL(c call, name string) (reply, error) {
	return reply{}, c.core.Revoke(c.from, name, c.Fields.Get("policyType"), c.Fields.Get("resource"))
}

func getACL(c call, name string) (reply, error) {
	u, found, err := c.user(name)
	switch {
	case err == nil && !found:
		return reply{}, fault.New(core.ErrDenied, "the user %.80q does not exist", name)
	case len(u.Policies) == 0:
		return reply{}, err
	}
	return jsonReply(acl.ACL{Subject: acl.Subject(name), Policies: u.Policies}), nil
}

func listACLs(c call) (reply, error) {
	users, err := c.core.Users(c.from)
	var list []acl.ACL
	for _, u := range users {
		shown := acl.ACL{Subject: acl.Subject(u.Name)}
		for _, p := range u.Policies {
			p.Entries = slices.DeleteFunc(slices.Clone(p.Entries), func(e acl.Entry) bool { return !c.passes("resourceFilter", e.Resource) })
			if len(p.Entries) > 0 {
				shown.Policies = append(shown.Policies, p)
			}
		}
		if len(shown.Policies) > 0 && c.passes("subjectFilter", shown.Subject) {
			list = append(list, shown)
		}
	}
	return listReply(list, err)
}

// FetchUsers asks a broker, Silo's or RocketMQ's, for its users with their policies, and with
// their passwords as far as it lists them. orphans is the subjects of policies that have no user.
func FetchUsers(ask func(wire.Command) (*wire.Command, error)) (users []acl.User, orphans []string, err error) {
	var acls []acl.ACL
	fetch := func(code wire.Code, list any) error {
		answer, err := ask(wire.Command{Code: code})
		if err == nil && len(answer.Body) > 0 && json.Unmarshal(answer.Body, list) != nil {
			return fmt.Errorf("the response to request %d is not a list in JSON", code)
		}
		return err
	}
	if err := fetch(wire.ListUsers, &users); err != nil {
		return nil, nil, err
	}
	if err := fetch(wire.ListACLs, &acls); err != nil {
		return nil, nil, err
	}
	return users, acl.Join(users, acls), nil
}
