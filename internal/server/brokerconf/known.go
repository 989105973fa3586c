package brokerconf

import (
	_ "embed"
	"maps"
	"slices"
	"strings"
	"sync"
)

// tuningText lists all other keys of RocketMQ 4.9 and 5.5. They tune its threads,
// buffers and intervals, or its way of keeping state, or only affect a feature that Silo explicitly refuses.
//
//go:embed tuning.txt
var tuningText string

var tuningKeys = sync.OnceValue(func() []string { return strings.Fields(tuningText) })

func isTuning(key string) bool { return slices.Contains(tuningKeys(), key) }

// allKeys returns every key that Silo or RocketMQ knows.
func allKeys() []string {
	return slices.Concat(tuningKeys(), slices.Collect(maps.Keys(keys)), slices.Collect(maps.Keys(lenientKeys)),
		slices.Collect(maps.Keys(differences)), slices.Collect(maps.Keys(foreignState)))
}

// foldings remove separators, and correct an old spelling that many guides still use.
var foldings = strings.NewReplacer("_", "", "-", "", ".", "", "maped", "mapped")

func fold(key string) string { return foldings.Replace(strings.ToLower(key)) }

var keysByFolding = sync.OnceValue(func() map[string]string {
	byFolding := map[string]string{}
	for _, key := range allKeys() {
		byFolding[fold(key)] = key
	}
	return byFolding
})

// similarKey returns the known key that equals key after folding, or "" if there is none.
func similarKey(key string) string { return keysByFolding()[fold(key)] }
