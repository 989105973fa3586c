// Package wire implements RocketMQ's remoting protocol: frames in both header formats,
// multiplexed in both directions over one connection. It knows the request codes, but
// not what the requests mean.
package wire

import (
	"fmt"
	"strconv"
)

// The RocketMQ release that Silo reports as its own, as an ordinal and by name.
const (
	Version     = 479
	VersionName = "V5_3_3"
)

// The bits of Command.Flag.
const (
	flagResponse = 1
	flagOneWay   = 2
)

// Command is one frame: a request or a response.
type Command struct {
	Code     Code
	Language string
	Version  int32
	Opaque   int32 // picked by the requester, and echoed in the response
	Flag     int32
	Remark   string
	Fields   Fields
	Body     []byte
	Binary   bool // the header is in RocketMQ's own format, not in JSON
}

// Err returns nil if the response's code is Success, and otherwise an *Error.
func (c *Command) Err() error {
	if c.Code == Success {
		return nil
	}
	return &Error{Code: c.Code, Remark: c.Remark}
}

// Field is one of a header's extFields.
type Field struct{ Name, Value string }

// Fields is a header's extFields. There are too few of them for a map to be faster.
type Fields []Field

// Text returns a field with a string value.
func Text(name, value string) Field { return Field{name, value} }

// Int returns a field with an integer value.
func Int[N ~int | ~int32 | ~int64](name string, value N) Field {
	return Field{name, strconv.FormatInt(int64(value), 10)}
}

// Bool returns a field with a boolean value.
func Bool(name string, value bool) Field { return Field{name, strconv.FormatBool(value)} }

// Get returns a field's value, or "" if it is absent.
func (f Fields) Get(name string) string {
	for i := range f {
		// The names in a send all have one letter. Compare it inline, since comparing strings calls a function.
		if other := f[i].Name; len(other) == len(name) && (name == "" || other[0] == name[0]) && other == name {
			return f[i].Value
		}
	}
	return ""
}

// Error is a response other than Success.
type Error struct {
	Code   Code
	Remark string
}

func (e *Error) Error() string { return fmt.Sprintf("%s (code %d)", e.Remark, e.Code) }

// Errorf returns an error with which a handler refuses a request.
func Errorf(code Code, format string, args ...any) error {
	return &Error{Code: code, Remark: fmt.Sprintf(format, args...)}
}
