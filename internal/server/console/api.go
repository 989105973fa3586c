package console

import (
	"io"
	"net/http"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/server/api"
)

// callOperation serves /api/NAME. The request is the JSON in a POST's body. A GET has
// an empty one, and is only for operations that change nothing.
func callOperation(r *request) error {
	operation, err := api.Find(r.PathValue("name"))
	if err != nil {
		return fault.New(fault.ErrNotFound, "%v", err)
	}
	if r.Method != http.MethodPost && (r.Method != http.MethodGet || operation.Writes) {
		r.w.Header().Set("Allow", http.MethodPost)
		return fault.New(errMethod, "call %s with POST, and its request as JSON in the body", r.PathValue("name"))
	}
	if r.URL.RawQuery != "" {
		return fault.Invalid("the API takes no query; send the request as JSON in the body of a POST")
	}
	var body []byte
	if err := r.readBody(maxBodyBytes, func() (err error) {
		body, err = io.ReadAll(r.Body)
		return err
	}); err != nil {
		return err
	}
	result, err := operation.Call(r.ctx, r.core, r.from, body)
	if err != nil {
		return err
	}
	return r.sendJSON(http.StatusOK, result)
}
