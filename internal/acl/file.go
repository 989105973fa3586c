package acl

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/vfs"
)

const maxFileBytes = 16 << 20

// file is plain_acl.yml.
type file struct {
	Trusted  []string  `yaml:"globalWhiteRemoteAddresses"`
	Accounts []account `yaml:"accounts"`
	Version  yaml.Node `yaml:"dataVersion"` // RocketMQ's own tools add it
}

type account struct {
	Key          string   `yaml:"accessKey"`
	Secret       string   `yaml:"secretKey"`
	Trusted      string   `yaml:"whiteRemoteAddress"`
	Admin        bool     `yaml:"admin"`
	DefaultTopic string   `yaml:"defaultTopicPerm"`
	DefaultGroup string   `yaml:"defaultGroupPerm"`
	Topics       []string `yaml:"topicPerms"`
	Groups       []string `yaml:"groupPerms"`
}

// Load reads a file. Whatever it does not understand is an error, since a line
// that is passed over may be the one that denies.
func Load(path string) (*List, error) {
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

func parse(data []byte) (*List, error) {
	var f file
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	decoder.KnownFields(true)
	if err := decoder.Decode(&f); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	trusted, err := parseAddresses(strings.Join(f.Trusted, ","))
	if err != nil {
		return nil, fmt.Errorf("globalWhiteRemoteAddresses: %w", err)
	}
	list := &List{trusted: trusted, accounts: map[string]*Account{}}
	for i, entry := range f.Accounts {
		a, err := entry.parse()
		if err == nil && list.accounts[a.key] != nil {
			err = errors.New("an earlier account has the same accessKey; merge the two")
		}
		if err != nil {
			return nil, fmt.Errorf("account %d (%s): %w", i+1, entry.Key, err)
		}
		list.accounts[a.key] = a
	}
	if len(list.accounts)+len(list.trusted) == 0 {
		return nil, errors.New("it admits nobody; list accounts, or globalWhiteRemoteAddresses")
	}
	return list, nil
}

func (entry account) parse() (*Account, error) {
	if entry.Key == "" || entry.Secret == "" {
		return nil, errors.New("it needs an accessKey and a secretKey")
	}
	trusted, addressErr := parseAddresses(entry.Trusted)
	topics, topicErr := parseRights(entry.DefaultTopic, entry.Topics)
	groups, groupErr := parseRights(entry.DefaultGroup, entry.Groups)
	return &Account{key: entry.Key, secret: entry.Secret, trusted: trusted, admin: entry.Admin, topics: topics, groups: groups},
		errors.Join(addressErr, topicErr, groupErr)
}

func parseRights(otherwise string, listed []string) (r rights, err error) {
	if otherwise != "" {
		if r.otherwise, err = parseRight(otherwise); err != nil {
			return r, err
		}
	}
	r.byName = map[string]Right{}
	for _, item := range listed {
		name, right, found := strings.Cut(item, "=")
		if name = strings.TrimSpace(name); !found || name == "" {
			return r, fmt.Errorf("%q must be a name and a permission, such as orders=PUB|SUB", item)
		}
		if r.byName[name], err = parseRight(right); err != nil {
			return r, err
		}
	}
	return r, nil
}

func parseRight(text string) (Right, error) {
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
	return 0, fmt.Errorf("%q is no permission; write DENY, PUB, SUB or PUB|SUB", text)
}
