package main

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"time"
)

const (
	// A broker with more goroutines than crowdedGoroutines has thousands of requests that wait.
	crowdedGoroutines = 8000
	crowdedGCPercent  = 25
	defaultGCPercent  = 100
)

// tuneGC collects garbage sooner while the broker is crowded, until ctx ends. Waiting requests
// take most of the memory then, and by default the collector would let as much garbage pile
// up. It is the command's job, because package broker must not change its host's settings.
func tuneGC(ctx context.Context) {
	if os.Getenv("GOGC") != "" || os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for percent := defaultGCPercent; ; {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		if wanted := gcPercentFor(runtime.NumGoroutine(), percent); wanted != percent {
			percent = wanted
			debug.SetGCPercent(percent)
		}
	}
}

// gcPercentFor leaves a gap between its two steps, because waiting requests come and go in waves.
func gcPercentFor(goroutines, current int) int {
	switch {
	case goroutines > crowdedGoroutines:
		return crowdedGCPercent
	case goroutines < crowdedGoroutines/2:
		return defaultGCPercent
	}
	return current
}
