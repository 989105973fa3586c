package fetch

import "context"

type unmeteredKey struct{}

// Unmetered returns a context under which reads change no counter and no rate. It is for
// an operator's look at messages, which is not traffic.
func Unmetered(ctx context.Context) context.Context {
	return context.WithValue(ctx, unmeteredKey{}, true)
}

// Metered reports whether reads under a context are counted.
func Metered(ctx context.Context) bool { return ctx.Value(unmeteredKey{}) == nil }
