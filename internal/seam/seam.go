// Package seam lets this module's tests put a file system of their own under
// the public API, without that API knowing the type.
package seam

import (
	"context"

	"github.com/silo/silo/internal/vfs"
)

type key struct{}

// WithFS returns a context under which a store is opened on fsys.
func WithFS(ctx context.Context, fsys vfs.FS) context.Context {
	return context.WithValue(ctx, key{}, fsys)
}

// FS returns the file system that WithFS has set, or else the real one.
func FS(ctx context.Context) vfs.FS {
	if fsys, ok := ctx.Value(key{}).(vfs.FS); ok {
		return fsys
	}
	return vfs.OS
}
