package acl

import (
	"cmp"
	"math"
	"net/netip"
	"slices"
	"strings"

	"github.com/silo/silo/internal/fault"
)

// The types of policies, and the decisions of their entries.
const (
	Custom, Default = "Custom", "Default"
	Allow, Deny     = "Allow", "Deny"
)

// Policy is a list of entries. A user has at most one of each type, and its Default policy
// counts only where no entry of its Custom policy matches.
type Policy struct {
	Type    string  `json:"policyType"`
	Entries []Entry `json:"entries"`
}

// Entry allows or denies actions on the resources that match a pattern.
type Entry struct {
	Resource  string   `json:"resource"`
	Actions   []string `json:"actions"`
	SourceIPs []string `json:"sourceIps,omitempty"` // addresses and CIDR ranges; none means any
	Decision  string   `json:"decision"`
}

// spelled returns the choice that equals text apart from letter case.
func spelled(what, text string, choices ...string) (string, error) {
	for _, choice := range choices {
		if strings.EqualFold(text, choice) {
			return choice, nil
		}
	}
	return "", fault.New(ErrDenied, "the %s %.40q is unknown; write one of %s", what, text, strings.Join(choices, ", "))
}

func policyType(text string) (string, error) {
	return spelled("policy type", cmp.Or(text, Custom), Custom, Default)
}

// Pattern returns a resource of an entry as it is stored, or an error if it is not one.
func Pattern(text string) (string, error) {
	if text == Every {
		return text, nil
	}
	kind, name, _ := strings.Cut(text, ":")
	kind, err := spelled("", kind, string(TopicType), string(GroupType), string(ClusterType), "Namespace")
	// RocketMQ would read a*b* as a*, and so grant more than was meant.
	if prefix, isPrefix := strings.CutSuffix(name, "*"); err != nil || name == "" || !isText(name) || isPrefix && strings.Contains(prefix, "*") {
		return "", fault.New(ErrDenied, "%.300q is not a resource; write *, or Topic:, Group: or Cluster: with a NAME, a PREFIX* or *", text)
	}
	return kind + ":" + name, nil
}

// A rule is an entry in the form in which it is evaluated.
type rule struct {
	Entry           // in its stored spelling
	fallback bool   // whether it is of the Default policy
	kind     Type   // "" for every type
	name     string // without the * of a prefix
	isPrefix bool
	actions  Action
	sources  []netip.Prefix
}

func (e Entry) compile() (r rule, err error) {
	if r.Resource, err = Pattern(e.Resource); err != nil {
		return r, err
	}
	r.isPrefix = strings.HasSuffix(r.Resource, "*")
	kind, name, _ := strings.Cut(strings.TrimSuffix(r.Resource, "*"), ":")
	r.kind, r.name, r.SourceIPs = Type(kind), name, e.SourceIPs
	if len(e.Actions) == 0 {
		return r, fault.New(ErrDenied, "the entry for %.300s has no action; name some, such as Pub or Sub", r.Resource)
	}
	for _, text := range e.Actions {
		action, err := spelled("action", text, append([]string{"All"}, actionNames...)...)
		if err != nil {
			return r, err
		}
		r.Actions = append(r.Actions, action)
		if bit := slices.Index(actionNames, action); bit >= 0 {
			r.actions |= 1 << bit
		} else {
			r.actions = ^0
		}
	}
	for _, text := range e.SourceIPs {
		source, err := parseSource(text)
		if err != nil {
			return r, fault.New(ErrDenied, "the source address %.80q is invalid; write it as 192.0.2.7 or 192.0.2.0/24", text)
		}
		r.sources = append(r.sources, source)
	}
	r.Decision, err = spelled("decision", e.Decision, Allow, Deny)
	return r, err
}

func parseSource(text string) (netip.Prefix, error) {
	if addr, err := netip.ParseAddr(text); err == nil {
		return addr.Unmap().Prefix(addr.Unmap().BitLen())
	}
	return netip.ParsePrefix(text)
}

func (r *rule) matches(about Resource, need Action, from netip.Addr) bool {
	named := about.Name == r.name || r.isPrefix && strings.HasPrefix(about.Name, r.name)
	return r.actions&need != 0 && named && (r.kind == "" || r.kind == about.Type) &&
		(r.sources == nil || slices.ContainsFunc(r.sources, func(p netip.Prefix) bool { return p.Contains(from) }))
}

// precedence is lowest for the rule that decides: Custom before Default, then the most specific, then Deny.
func (r *rule) precedence() []int {
	order := []int{0, math.MinInt, 0}
	if r.fallback {
		order[0] = 1
	}
	if r.isPrefix {
		order[1] = -len(r.kind) - len(r.name) // two rules that match one resource have its type, or none
	}
	if r.Decision == Allow {
		order[2] = 1
	}
	return order
}

// compile returns policies in their stored spelling, and their rules in the order in which they are tried.
func compile(policies []Policy) (stored []Policy, rules []rule, err error) {
	for _, p := range policies {
		entries := p.Entries
		if p.Type, err = policyType(p.Type); err != nil {
			return nil, nil, err
		} else if len(entries) == 0 {
			continue
		}
		p.Entries = nil
		for _, e := range entries {
			r, err := e.compile()
			if err != nil {
				return nil, nil, err
			}
			r.fallback = p.Type == Default
			p.Entries, rules = append(p.Entries, r.Entry), append(rules, r)
		}
		stored = append(stored, p)
	}
	slices.SortStableFunc(rules, func(a, b rule) int { return slices.Compare(a.precedence(), b.precedence()) })
	return stored, rules, nil
}

// merged adds policies as RocketMQ does: an entry replaces the first one of its policy with the
// same resource, but a policy of a new type is taken as it is. It changes neither argument.
func merged(old, added []Policy) []Policy {
	all := slices.Clone(old)
	for _, p := range added {
		i := indexOfType(all, p.Type)
		if i < 0 {
			all = append(all, p)
			continue
		}
		entries := slices.Clone(all[i].Entries)
		for _, e := range p.Entries {
			if at := indexOfResource(entries, e.Resource); at >= 0 {
				entries[at] = e
			} else {
				entries = append(entries, e)
			}
		}
		all[i].Entries = entries
	}
	return all
}

// without leaves out the first entry of a policy for a resource. It does not change its argument.
func without(old []Policy, kind, resource string) []Policy {
	all := slices.Clone(old)
	if i := indexOfType(all, kind); i >= 0 {
		if at := indexOfResource(all[i].Entries, resource); at >= 0 {
			all[i].Entries = slices.Delete(slices.Clone(all[i].Entries), at, at+1)
		}
	}
	return all
}

func indexOfType(policies []Policy, kind string) int {
	return slices.IndexFunc(policies, func(p Policy) bool { return p.Type == kind })
}

func indexOfResource(entries []Entry, resource string) int {
	return slices.IndexFunc(entries, func(e Entry) bool { return e.Resource == resource })
}
