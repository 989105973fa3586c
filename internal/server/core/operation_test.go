package core_test

import (
	"context"

	"github.com/silo/silo/internal/server/core"
	st "github.com/silo/silo/internal/test/storetest"
)

type operation[Request, Result any] = func(context.Context, core.Caller, Request) (Result, error)

// resultOf returns the result of an operation that must succeed.
func resultOf[Request, Result any](c *client, op operation[Request, Result], request Request) Result {
	c.t.Helper()
	result, err := op(c.t.Context(), c.from, request)
	st.Must(c.t, err)
	return result
}

func errorOf[Request, Result any](c *client, op operation[Request, Result], request Request) error {
	return st.ErrorOf(op(c.t.Context(), c.from, request))
}
