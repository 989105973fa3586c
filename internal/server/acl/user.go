package acl

import (
	"cmp"
	"errors"
	"net/netip"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
)

// The types and states of users.
const (
	Super, Normal     = "Super", "Normal"
	Enabled, Disabled = "enable", "disable"
)

// maxTextBytes bounds a user's name and password, and a resource's name.
const maxTextBytes = 1024

// User is a user of ACL 2.0. Without its policies, its JSON is that of RocketMQ's requests.
type User struct {
	Name     string   `json:"username"`
	Password string   `json:"password,omitempty"`
	Type     string   `json:"userType,omitempty"`
	Status   string   `json:"userStatus,omitempty"`
	Policies []Policy `json:"policies,omitempty"`
}

// ACL is a user's policies, as RocketMQ's requests carry them.
type ACL struct {
	Subject  string   `json:"subject"`
	Policies []Policy `json:"policies"`
}

// Subject returns the name under which a user has policies.
func Subject(name string) string { return "User:" + name }

// UserOf returns the user that a subject names.
func UserOf(subject string) (string, error) {
	kind, name, _ := strings.Cut(subject, ":")
	if !strings.EqualFold(kind, "User") || name == "" {
		return "", fault.New(ErrDenied, "%.80q is not a subject; write User:NAME", subject)
	}
	return name, nil
}

// Join gives each user its policies. It returns the subjects that are none of the users.
func Join(users []User, acls []ACL) (orphans []string) {
	bySubject := map[string]*User{}
	for i, u := range users {
		bySubject[Subject(u.Name)] = &users[i]
	}
	for _, a := range acls {
		if u := bySubject[a.Subject]; u != nil {
			u.Policies = append(u.Policies, a.Policies...)
		} else {
			orphans = append(orphans, a.Subject)
		}
	}
	return orphans
}

// user is a User that has been checked. It never changes.
type user struct {
	User
	rules  []rule
	denied Action // on some topic
}

func isBlank(text string) bool { return strings.TrimSpace(text) == "" }

func isText(text string) bool {
	return len(text) <= maxTextBytes && utf8.ValidString(text) && !strings.ContainsFunc(text, unicode.IsControl)
}

// checked fills in the defaults, and corrects letter case. Most of its errors are
// ErrDenied, because that is the code with which RocketMQ refuses a bad user or policy.
func (u User) checked() (*user, error) {
	switch {
	case isBlank(u.Name) || !isText(u.Name):
		return nil, fault.New(ErrDenied, "a user's name must have 1 to %d bytes of UTF-8, and no control character", maxTextBytes)
	case isBlank(u.Password) || len(u.Password) > maxTextBytes || !utf8.ValidString(u.Password):
		return nil, fault.New(ErrDenied, "the password can not be blank, and must have at most %d bytes of UTF-8", maxTextBytes)
	}
	var rules []rule
	var typeErr, statusErr, policyErr error
	u.Type, typeErr = spelled("user type", cmp.Or(u.Type, Normal), Normal, Super)
	u.Status, statusErr = spelled("user status", cmp.Or(u.Status, Enabled), Enabled, Disabled)
	u.Policies, rules, policyErr = compile(u.Policies)
	if len(merged(nil, u.Policies)) < len(u.Policies) {
		policyErr = errors.New("it has two policies of one type, of which RocketMQ uses only the first; delete its policies, and create them again")
	}
	var denied Action
	for _, r := range rules {
		if r.Decision == Deny && (r.kind == TopicType || r.kind == "") {
			denied |= r.actions
		}
	}
	return &user{u, rules, denied}, cmp.Or(typeErr, statusErr, policyErr)
}

func (u *user) isActiveSuper() bool { return u != nil && u.Type == Super && u.Status == Enabled }

// may returns an error unless the entry that decides allows one of the actions.
func (u *user) may(about Resource, need Action, from netip.Addr) error {
	if group, isRetry := strings.CutPrefix(about.Name, record.RetryPrefix); isRetry && about.Type == TopicType {
		about = Resource{GroupType, group}
		if need&Publish != 0 { // a consumer sends its own retries
			need = need&^Publish | Subscribe
		}
	}
	reason := "no entry of its policies matches; grant that with silo admin acl create"
	for i := range u.rules {
		r := &u.rules[i]
		switch {
		case !r.matches(about, need, from):
			continue
		case r.Decision == Deny:
			reason = "the decision of its entry for " + r.Resource + " is Deny"
		case r.isPrefix && (r.name != "" || u.denied&need != 0) && need&Subscribe != 0 && about.Type == TopicType && record.HoldsOthers(about.Name):
			reason = "that topic holds the messages of all others, which are not all allowed; grant it by its name"
		default:
			return nil
		}
		break
	}
	return fault.New(ErrUnauthorized, "%s has no permission to access %.300s from %s (it needs %s): %s", Subject(u.Name), about, from, need, reason)
}
