// Package acl is RocketMQ's access control: who signed a request, and what that account may
// do. An account is one of plain_acl.yml, or a user of ACL 2.0 with its policies.
package acl

import (
	"errors"
	"net/netip"
	"slices"
	"strings"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
)

// Plain is the contents of one file, or of several together. It never changes.
type Plain struct {
	trusted  addresses
	accounts map[string]*Account

	files    []file  // those that it was made from
	warnings []error // the files and accounts that are not in effect
}

// Account is who made a request. The nil Account may do anything: it stands for
// a trusted address, or for a broker without access control.
type Account struct {
	key, secret    string
	line           int // in its file
	trusted        addresses
	admin          bool
	topics, groups rights

	// A user of ACL 2.0 has these instead of the four above.
	user      *user
	from      netip.Addr
	unchecked bool // whether its policies don't count
}

type rights struct {
	byName    map[string]Action
	otherwise Action
}

func (r rights) of(name string) Action {
	if right, listed := r.byName[name]; listed {
		return right
	}
	return r.otherwise
}

var (
	// ErrDenied is the kind of an error that forbids a request, whether the list or a setting does so.
	ErrDenied = errors.New("access denied")
	// ErrUnauthorized is the kind of every error with which this package refuses a request. It is also an ErrDenied.
	ErrUnauthorized = fault.New(ErrDenied, "not authorized")

	errUnsigned = fault.New(ErrUnauthorized, "the broker has access control, and the request is not signed; give the client an access key and its secret key")
)

func wrongKey(key string) error {
	return fault.New(ErrUnauthorized, "the access key %.80q is unknown, or the secret key is wrong", key)
}

// Authenticate returns the account that a request comes from. signedWith checks the
// request's signature, which each protocol computes in its own way. The nil Plain
// admits everybody.
func (l *Plain) Authenticate(from netip.Addr, key string, signedWith func(secret string) bool) (*Account, error) {
	if l == nil || l.trusted.match(from) {
		return nil, nil
	}
	account := l.accounts[key]
	switch {
	case key == "":
		return nil, errUnsigned
	case account != nil && account.trusted.match(from):
		return nil, nil
	case account == nil || !signedWith(account.secret):
		return nil, wrongKey(key)
	}
	return account, nil
}

// Account returns the account of a key, or nil.
func (l *Plain) Account(key string) *Account {
	if l == nil {
		return nil
	}
	return l.accounts[key]
}

// Key returns the access key, or "" for the nil Account.
func (a *Account) Key() string {
	if a == nil {
		return ""
	}
	return a.key
}

// Secret returns the secret key, with which a broker signs its own requests.
func (a *Account) Secret() string {
	if a == nil {
		return ""
	}
	return a.secret
}

// Administer returns an error if the account may do none of those things to a resource. An
// account of plain_acl.yml must be an administrator, whatever they are.
func (a *Account) Administer(about Resource, need Action) error {
	switch {
	case !a.isUser():
		return a.Admin()
	case a.unchecked:
		return nil
	}
	return a.user.may(about, need, a.from)
}

// Admin returns an error unless the account may administer everything.
func (a *Account) Admin() error {
	switch {
	case a == nil || a.admin || a.unchecked:
		return nil
	case a.isUser():
		return fault.New(ErrUnauthorized, "this request needs a super user, which %s is not", a.key)
	}
	return fault.New(ErrUnauthorized, "this request needs an account with admin: true, which %s does not have", a.key)
}

// MayOnSome reports whether there is any topic, or any group, to which the account may do that.
// need is Publish or Create.
func (a *Account) MayOnSome(kind Type, need Action) bool {
	switch {
	case a.isUser() && !a.unchecked:
		return slices.ContainsFunc(a.user.rules, func(r rule) bool {
			example := Resource{kind, r.name}
			if r.isPrefix {
				example.Name += "\x00" // which no more specific entry can match
			}
			return r.Decision == Allow && r.matches(example, need, a.from) && a.user.may(example, need, a.from) == nil
		})
	case need == Publish:
		return a.Producer() == nil
	}
	return a.Admin() == nil
}

// Creator returns an error if the account may create no topic or group, whatever its name.
func (a *Account) Creator() error {
	switch {
	case !a.isUser():
		return a.Admin()
	case a.MayOnSome(TopicType, Create), a.MayOnSome(GroupType, Create):
		return nil
	}
	return fault.New(ErrUnauthorized, "%s has no permission to create anything from %s; grant Create with silo admin acl create", Subject(a.key), a.from)
}

// Manager returns an error for an administrator of plain_acl.yml whose rights are limited. It
// could lift that limit by making a user.
func (a *Account) Manager() error {
	if a.isUser() || a.isSuper() {
		return nil
	}
	return fault.New(ErrUnauthorized, "%s may not change users or policies, because it has topicPerms or groupPerms", a.key)
}

func (a *Account) isUser() bool { return a != nil && a.user != nil }

func (a *Account) isSuper() bool { return a == nil || a.unrestricted() || a.user.isActiveSuper() }

// Group returns an error if the account may do none of those things to a group.
func (a *Account) Group(group string, need Action) error {
	if a.isUser() {
		return a.Administer(Resource{GroupType, group}, need)
	}
	if need&Subscribe == 0 && (need != Get || a.Admin() == nil) {
		return a.Admin()
	}
	if a == nil || a.unrestricted() || a.groups.of(group)&Subscribe != 0 {
		return nil
	}
	return fault.New(ErrUnauthorized, "%s may not use the group %.255s; grant SUB in its groupPerms", a.key, group)
}

// Topic returns an error if the account may do none of those things to a topic.
func (a *Account) Topic(topic string, need Action) error {
	if a.isUser() {
		return a.Administer(Resource{TopicType, topic}, need)
	}
	if need == Get && a.Admin() != nil {
		need = Publish | Subscribe
	}
	if need &= Publish | Subscribe; need == 0 {
		return a.Admin()
	}
	if a == nil || a.unrestricted() {
		return nil
	}
	if group, isRetry := strings.CutPrefix(topic, record.RetryPrefix); isRetry {
		return a.Group(group, Subscribe)
	}
	right, listed := a.topics.byName[topic]
	switch group, isDead := strings.CutPrefix(topic, record.DeadPrefix); {
	case listed:
	case topic == record.TraceTopic && need == Publish:
		return nil
	// These hold other topics' messages, which a default must not give away.
	case isDead && a.Group(group, Subscribe) != nil:
		return a.Group(group, Subscribe)
	case record.HoldsOthers(topic):
		return a.Admin()
	default:
		right = a.topics.otherwise
	}
	if right&need != 0 {
		return nil
	}
	return fault.New(ErrUnauthorized, "%s may not use the topic %.255s in that way; grant %s in its topicPerms", a.key, topic, need.plainName())
}

// Producer returns an error if the account may publish to no topic, and so may not
// join a producer group. Java consumers list a producer group of their own in each
// heartbeat, so a refusal must not keep a client out of its consumer groups. As in RocketMQ,
// any user of ACL 2.0 may join.
func (a *Account) Producer() error {
	if a == nil || a.isUser() || a.unrestricted() || a.topics.otherwise&Publish != 0 {
		return nil
	}
	for _, right := range a.topics.byName {
		if right&Publish != 0 {
			return nil
		}
	}
	return fault.New(ErrUnauthorized, "%s may not join a producer group, because it may send to no topic; grant PUB in its topicPerms", a.key)
}

// DeadLetters returns an error if the account may not send a message back to a
// group's dead-letter topic. The right to consume as the group allows that, unless
// the topic is listed as DENY.
func (a *Account) DeadLetters(group string) error {
	if a == nil {
		return nil
	}
	topic := record.DeadPrefix + group
	if right, listed := a.topics.byName[topic]; !listed || right != 0 {
		return nil
	}
	return fault.New(ErrUnauthorized, "%s may not write to %.255s, which is DENY in its topicPerms; remove that line, or grant PUB", a.key, topic)
}

func (a *Account) unrestricted() bool {
	return a.admin && len(a.topics.byName)+len(a.groups.byName) == 0
}

func (r Action) plainName() string { return [...]string{"DENY", "PUB", "SUB", "PUB|SUB"}[r] }

// FirstAdmin returns the administrator whose key sorts first, or nil.
func (l *Plain) FirstAdmin() (first *Account) {
	if l == nil {
		return nil
	}
	for _, a := range l.accounts {
		if a.admin && (first == nil || a.key < first.key) {
			first = a
		}
	}
	return first
}
