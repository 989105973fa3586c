package acl

import "strings"

// Action is a set of things that may be done to a resource. A request that needs a set of
// several is allowed by any one of them.
type Action int

// The actions. An account of plain_acl.yml is granted only the first two by name.
const (
	Publish Action = 1 << iota
	Subscribe
	Create
	Update
	Delete
	Get
	List
)

// actionNames has the name of each bit, as a policy spells it.
var actionNames = []string{"Pub", "Sub", "Create", "Update", "Delete", "Get", "List"}

func (a Action) String() string {
	var names []string
	for bit, name := range actionNames {
		if a&(1<<bit) != 0 {
			names = append(names, name)
		}
	}
	return strings.Join(names, " or ")
}

// Type is a kind of resource.
type Type string

// The types of resources.
const (
	ClusterType Type = "Cluster"
	TopicType   Type = "Topic"
	GroupType   Type = "Group"
)

// Every is the name of all resources of a type together. Only a policy for all of them matches it.
const Every = "*"

// Resource is what a request is about.
type Resource struct {
	Type Type
	Name string
}

func (r Resource) String() string { return string(r.Type) + ":" + r.Name }
