module github.com/silo/silo/interop

go 1.26.0

replace github.com/silo/silo => ../

require (
	github.com/google/go-cmp v0.7.0
	github.com/silo/silo v0.0.0
	golang.org/x/sync v0.25.0
	golang.org/x/sys v0.51.0
)
