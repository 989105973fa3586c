package remoting

import (
	"bytes"
	"encoding/json"

	"github.com/silo/silo/internal/server/api"
	"github.com/silo/silo/internal/server/remoting/wire"
)

// OperationField names the operation of package api that a [wire.Operation] asks for. The
// bodies of the request and the response are the operation's JSON.
const OperationField = "operation"

// maxCopiedBytes is the largest body that is kept for later, outside the memory budget.
const maxCopiedBytes = 16 << 10

func operation(c call, name string) (reply, error) {
	op, err := api.Find(name)
	if err != nil {
		return reply{}, err
	}
	body := c.Body
	run := func(c call) (reply, error) {
		result, err := op.Call(c.Context(), c.core, c.from, body)
		if err != nil {
			return reply{}, err
		}
		encoded, err := json.Marshal(result)
		if len(encoded) > wire.MaxResponseBytes {
			return reply{}, wire.Errorf(wire.TooLarge, "the result has %d bytes, which is more than a frame holds; ask for less at once", len(encoded))
		}
		return reply{Body: encoded}, err
	}
	// A large body is a message to send, or a list of items. It is handled in line as a send
	// is, while its memory is still claimed.
	if len(body) > maxCopiedBytes {
		return run(c)
	}
	body = bytes.Clone(body)
	return slow(run)(c)
}
