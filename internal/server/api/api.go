// Package api lists the operations that an operator can ask of a broker by name, with JSON.
// The console serves them over HTTP, and remoting serves them to silo admin. Their names and
// JSON fields are released, and can only be added to.
package api

import (
	"bytes"
	"context"
	"encoding/json"
	"maps"
	"reflect"
	"slices"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/server/core"
)

// The operations on the broker as a whole, on topics and on consumer groups.
var (
	Overview = read("overview", (*core.Core).Overview)

	ListTopics  = read("listTopics", (*core.Core).ListTopics)
	ShowTopic   = read("showTopic", (*core.Core).ShowTopic)
	ListQueues  = read("listQueues", (*core.Core).ListQueues)
	CreateTopic = write("createTopic", (*core.Core).CreateTopic)
	EditTopic   = write("editTopic", (*core.Core).EditTopic)
	RemoveTopic = write("removeTopic", (*core.Core).RemoveTopic)

	ListGroups  = read("listGroups", (*core.Core).ListGroups)
	ShowGroup   = read("showGroup", (*core.Core).ShowGroup)
	ListMembers = read("listMembers", (*core.Core).ListMembers)
	ListLag     = read("listLag", (*core.Core).ListLag)
	ListOffsets = read("listOffsets", (*core.Core).ListOffsets)
	CreateGroup = write("createGroup", (*core.Core).CreateGroup)
	EditGroup   = write("editGroup", (*core.Core).EditGroup)
	RemoveGroup = write("removeGroup", (*core.Core).RemoveGroup)
	MoveOffsets = write("moveOffsets", (*core.Core).MoveOffsets)
)

// The operations on the broker's settings.
var (
	ShowSettings   = read("showSettings", (*core.Core).ShowSettings)
	ChangeSettings = write("changeSettings", (*core.Core).ChangeSettings)
)

// The operations on a broker in controller mode.
var (
	ShowFailover = read("showFailover", (*core.Core).ShowFailover)
	SwitchMaster = write("switchMaster", (*core.Core).SwitchMaster)
)

// The operations on messages.
var (
	Search      = read("search", (*core.Core).Search)
	ShowMessage = read("showMessage", (*core.Core).ShowMessage)
	SendMessage = write("sendMessage", (*core.Core).SendMessage)

	ListTimers        = read("listTimers", (*core.Core).ListTimers)
	RecallTimers      = write("recallTimers", (*core.Core).RecallTimers)
	ListTransactions  = read("listTransactions", (*core.Core).ListTransactions)
	ListDeadLetters   = read("listDeadLetters", (*core.Core).ListDeadLetters)
	ResendDeadLetters = write("resendDeadLetters", (*core.Core).ResendDeadLetters)
)

// Op is the name of an operation, with the types that a client encodes and decodes.
type Op[Request, Result any] struct{ Name string }

// Operation is an operation as a server sees it.
type Operation struct {
	Name string
	// Writes is set if it can change anything.
	Writes          bool
	Request, Result reflect.Type
	// Call decodes a request, which may be empty, and returns the result for encoding/json.
	Call func(ctx context.Context, c *core.Core, from core.Caller, request []byte) (result any, err error)
}

var operations = map[string]Operation{}

type method[Request, Result any] = func(*core.Core, context.Context, core.Caller, Request) (Result, error)

func read[Request, Result any](name string, m method[Request, Result]) Op[Request, Result] {
	return define(name, false, m)
}

func write[Request, Result any](name string, m method[Request, Result]) Op[Request, Result] {
	return define(name, true, m)
}

func define[Request, Result any](name string, writes bool, m method[Request, Result]) Op[Request, Result] {
	call := func(ctx context.Context, c *core.Core, from core.Caller, text []byte) (any, error) {
		var request Request
		if err := decode(text, &request); err != nil {
			return nil, fault.Invalid("the request of %s is not valid: %.200v", name, err)
		}
		return m(c, ctx, from, request)
	}
	operations[name] = Operation{name, writes, reflect.TypeFor[Request](), reflect.TypeFor[Result](), call}
	return Op[Request, Result]{name}
}

// decode refuses an unknown field. A misspelt dryRun must not turn a trial into the real thing.
func decode(text []byte, request any) error {
	if len(bytes.TrimSpace(text)) == 0 {
		return nil
	} else if countValues(text) > maxValues {
		return fault.Invalid("it has over %d values", maxValues)
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(request); err != nil {
		return err
	}
	if len(bytes.TrimSpace(text[decoder.InputOffset():])) > 0 {
		return fault.Invalid("more follows its JSON object")
	}
	return nil
}

// maxValues bounds a request's lists and maps, which take many times their size in memory. It
// is more than a message can have keys or properties.
const maxValues = 20_000

// countValues counts the commas outside the strings of a JSON text.
func countValues(text []byte) (values int) {
	quoted := false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\':
			i++
		case c == '"':
			quoted = !quoted
		case c == ',' && !quoted:
			values++
		}
	}
	return values
}

// Find returns the operation of a name.
func Find(name string) (Operation, error) {
	op, found := operations[name]
	if !found {
		return op, fault.New(fault.ErrUnsupported, "the broker has no operation %.40q; check the name, or upgrade the broker", name)
	}
	return op, nil
}

// All returns the operations, by name.
func All() (all []Operation) {
	for _, name := range slices.Sorted(maps.Keys(operations)) {
		all = append(all, operations[name])
	}
	return all
}
