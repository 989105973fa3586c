package acl

// Action is a set of things that may be done to a resource.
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

// Type is a kind of resource.
type Type string

// The types of resources.
const (
	ClusterType Type = "Cluster"
	TopicType   Type = "Topic"
	GroupType   Type = "Group"
)

// Every is the name of all resources of a type together.
const Every = "*"

// Resource is what a request is about.
type Resource struct {
	Type Type
	Name string
}
