//go:build amd64 || arm64

package prefetch

// lines prefetches each cache line that holds one of the n bytes at p.
//
//go:noescape
func lines(p *byte, n int)
