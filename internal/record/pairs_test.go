package record

import (
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
)

func TestPairsBehaveLikeASortedMap(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var pairs Pairs
	model := map[string]string{}
	for step := range 5000 {
		name, value := strconv.Itoa(random.IntN(30)), strconv.Itoa(step)
		switch random.IntN(4) {
		case 0:
			pairs.Set(name, value)
			model[name] = value
		case 1:
			pairs = append(pairs, Pair{name, "replaced"}, Pair{name, value}).Sorted()
			model[name] = value
		case 2:
			pairs.Delete(name, "absent")
			delete(model, name)
		default:
			pairs = pairs.Refill(model)
		}
		var want Pairs
		for _, name := range slices.Sorted(maps.Keys(model)) {
			want = append(want, Pair{name, model[name]})
		}
		got, found := pairs.Lookup(name)
		if !slices.Equal(pairs, want) || !maps.Equal(pairs.Map(), model) || got != model[name] || found != (got != "") {
			t.Fatalf("step %d: got %v, and %q for %s; want %v", step, pairs, got, name, want)
		}
	}
}
