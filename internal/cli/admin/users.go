package admin

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/silo/silo/internal/server/acl"
	"github.com/silo/silo/internal/server/remoting"
	"github.com/silo/silo/internal/server/remoting/wire"
)

// This file has the requests of ACL 2.0, which Silo and RocketMQ both serve.

// ReadPassword returns the one line of a file.
func ReadPassword(path string) (string, error) {
	text, err := readText(path)
	if err != nil {
		return "", fmt.Errorf("can't read the password: %w", err)
	}
	text = bytes.TrimRight(text, "\r\n")
	if len(bytes.TrimSpace(text)) == 0 || bytes.ContainsAny(text, "\r\n\x00") || !utf8.Valid(text) {
		return "", fmt.Errorf("%s must have the password and nothing else, on one line in UTF-8", path)
	}
	return string(text), nil
}

func (c *Client) askAt(ctx context.Context, b Broker, request wire.Command) (*wire.Command, error) {
	if b.Addr == "" {
		return nil, errNoMaster
	}
	return c.Ask(ctx, b.Addr, request)
}

func (c *Client) send(ctx context.Context, b Broker, code wire.Code, body any, fields ...wire.Field) (err error) {
	request := wire.Command{Code: code, Fields: fields}
	if body != nil {
		request.Body, err = json.Marshal(body)
	}
	if err == nil {
		_, err = c.askAt(ctx, b, request)
	}
	return err
}

// Users returns a broker's users with their policies, and warns of policies without a user.
func (c *Client) Users(ctx context.Context, b Broker) ([]acl.User, error) {
	users, orphans, err := remoting.FetchUsers(func(request wire.Command) (*wire.Command, error) { return c.askAt(ctx, b, request) })
	for _, subject := range orphans {
		c.config.Warn("%s: the policies of %q are left out, since it lists no such user; if that user is new, run the command again", b, subject)
	}
	return users, err
}

// Export is Users with every password, or an error. It asks for each user whose password the list hides.
func (c *Client) Export(ctx context.Context, b Broker) ([]acl.User, error) {
	users, err := c.Users(ctx, b)
	if err != nil {
		return nil, err
	}
	hidden := func(u acl.User) bool {
		own := c.config.Credentials
		return strings.Trim(u.Password, "*") == "" || u.Name == own.AccessKey && u.Password != own.SecretKey
	}
	for i, u := range users {
		if !hidden(u) {
			continue
		}
		answer, err := c.askAt(ctx, b, wire.Command{Code: wire.GetUser, Fields: wire.Fields{wire.Text("username", u.Name)}})
		if err != nil {
			return nil, err
		}
		var whole acl.User
		if json.Unmarshal(answer.Body, &whole) != nil || hidden(whole) {
			return nil, fmt.Errorf("it does not show the password of the user %q; import as a super user, or else create the users in Silo with silo admin user create", u.Name)
		}
		users[i].Password = whole.Password
	}
	return users, nil
}

// PutUser creates a user with [wire.CreateUser], or sets the fields that it has with [wire.UpdateUser].
func (c *Client) PutUser(ctx context.Context, b Broker, code wire.Code, u acl.User) error {
	return c.send(ctx, b, code, u, wire.Text("username", u.Name))
}

// DeleteUser deletes a user and its policies.
func (c *Client) DeleteUser(ctx context.Context, b Broker, name string) error {
	return c.send(ctx, b, wire.DeleteUser, nil, wire.Text("username", name))
}

// Grant adds entries to a user's policy, in place of those for the same resources.
func (c *Client) Grant(ctx context.Context, b Broker, name string, p acl.Policy) error {
	body := acl.ACL{Subject: acl.Subject(name), Policies: []acl.Policy{p}}
	return c.send(ctx, b, wire.UpdateACL, body, wire.Text("subject", body.Subject))
}

// Revoke deletes a policy's entry for a resource, or with "" all of a user's policies.
func (c *Client) Revoke(ctx context.Context, b Broker, name, policyType, resource string) error {
	return c.send(ctx, b, wire.DeleteACL, nil, wire.Text("subject", acl.Subject(name)), wire.Text("policyType", policyType), wire.Text("resource", resource))
}
