package acl

import (
	"errors"
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/vfs"
)

const maxFileBytes = 16 << 20

// readFile reads a plain_acl.yml. Anything that it does not understand is an error,
// because a skipped line might be one that denies access. Errors give the line but
// never a value, because wrong indentation can put a secret into any value.
func readFile(path string) (*Plain, error) {
	data, err := vfs.ReadFile(vfs.OS, path, maxFileBytes)
	if err != nil {
		return nil, fmt.Errorf("can't read the access control list: %w", err)
	}
	list, err := parse(data)
	if err != nil {
		return nil, fault.Invalid("%s: %w", path, err)
	}
	return list, nil
}

func parse(data []byte) (*Plain, error) {
	root, err := document(data)
	if err != nil {
		return nil, err
	}
	list := &Plain{accounts: map[string]*Account{}}
	err = mapping(map[string]reader{
		"globalWhiteRemoteAddresses": sequence("globalWhiteRemoteAddresses", scalar(list.trusted.add)),
		"accounts":                   sequence("account", list.addAccount),
		"dataVersion":                func(*yaml.Node) error { return nil }, // RocketMQ's own tools add it
	}).apply(root, "plain_acl.yml")
	if err != nil {
		return nil, err
	}
	return list, nil
}

func (l *Plain) addAccount(n *yaml.Node) error {
	a := &Account{line: n.Line, topics: rights{byName: map[string]Action{}}, groups: rights{byName: map[string]Action{}}}
	err := mapping(map[string]reader{
		"accessKey":          scalar(credential(&a.key)),
		"secretKey":          scalar(credential(&a.secret)),
		"whiteRemoteAddress": scalar(a.trusted.add),
		"admin":              scalar(a.setAdmin),
		"defaultTopicPerm":   scalar(a.topics.setDefault),
		"defaultGroupPerm":   scalar(a.groups.setDefault),
		"groupPerms":         sequence("groupPerms", scalar(a.groups.add)),
		"topicPerms": sequence("topicPerms", scalar(func(item string) error {
			if group, isRetry := strings.CutPrefix(item, record.RetryPrefix); isRetry {
				return a.groups.add(group) // RocketMQ treats a retry topic as its group
			}
			return a.topics.add(item)
		})),
	})(n)
	switch {
	case err != nil:
		return err
	case a.key == "" || a.secret == "":
		return errors.New("it needs an accessKey and a secretKey; quote a value that starts with #")
	case l.accounts[a.key] != nil:
		return errors.New("an earlier account has the same accessKey; merge the two")
	}
	l.accounts[a.key] = a
	return nil
}

func credential(field *string) func(string) error {
	return func(text string) error {
		*field = text
		return nil
	}
}

func (a *Account) setAdmin(text string) error {
	switch strings.ToLower(text) {
	case "true", "yes", "on":
		a.admin = true
	case "false", "no", "off":
	default:
		return errors.New("write true or false")
	}
	return nil
}

func (r *rights) setDefault(text string) (err error) {
	r.otherwise, err = parseRight(text)
	return err
}

func (r *rights) add(item string) error {
	name, text, found := strings.Cut(item, "=")
	name = strings.TrimSpace(name)
	if !found || !record.StorableTopic(name) {
		return errors.New("write one whole name and its permission, such as orders=PUB|SUB; there are no wildcards")
	}
	right, err := parseRight(text)
	if earlier, listed := r.byName[name]; err == nil && listed && earlier != right {
		return errors.New("an earlier line gives this name a different permission; keep one")
	}
	r.byName[name] = right
	return err
}

func parseRight(text string) (Action, error) {
	switch strings.ToUpper(strings.Join(strings.Fields(text), "")) {
	case "DENY":
		return 0, nil
	case "PUB":
		return Publish, nil
	case "SUB":
		return Subscribe, nil
	case "PUB|SUB", "SUB|PUB":
		return Publish | Subscribe, nil
	}
	return 0, errors.New("the permission must be DENY, PUB, SUB or PUB|SUB")
}
