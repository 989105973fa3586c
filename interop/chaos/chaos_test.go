//go:build linux

package chaos

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
)

var (
	rounds = flag.Int("rounds", 4, "how many rounds of faults to play")
	seed   = flag.Uint64("seed", 1, "chooses the faults")
	only   = flag.String("kinds", "", "play only the kinds of round whose names contain this `text`")
	keep   = flag.String("keep", "", "leave the stores and logs under this `directory`")
)

const (
	// patience bounds each wait, and so the time until sends succeed after a round.
	patience = 30 * time.Second
	// pullTimeout is how long a Java consumer can wait for a pull on a connection that has ended.
	pullTimeout = 30 * time.Second
	// timeLayout matches the servers' logs.
	timeLayout = "15:04:05.000"
)

func TestFaultsLoseNothing(t *testing.T) {
	kinds := slices.DeleteFunc(slices.Clone(allKinds), func(k kind) bool { return !strings.Contains(k.name, *only) })
	if len(kinds) == 0 {
		t.Fatalf("no kind of round has %q in its name; see rounds_test.go", *only)
	}
	c := startCluster(t)
	c.await("a whole group", c.whole)
	clients := startClients(c)
	c.await("the first sends", func() error { return clients.allSend(time.Time{}) })
	c.await("the first reads", func() error { return clients.anyReads(time.Time{}) })

	began, played := time.Now(), map[string]int{}
	var slowest time.Duration
	for number := range *rounds {
		r, kind := newRound(c, clients, kinds, number)
		t.Logf("%s: round %d: %s (%s in epoch %d, under %s)", now(), number+1, kind.name, r.master.name, c.group.MasterEpoch, r.leader.name)
		start := time.Now()
		kind.play(r)
		faulty := time.Since(start)
		untilSends := r.heal()
		t.Logf("    %.1f s, with faults for %.1f s: %s", time.Since(start).Seconds(), faulty.Seconds(), strings.Join(r.notes, ", "))
		played[kind.name]++
		slowest = max(slowest, untilSends)
	}
	elapsed := time.Since(began)

	clients.stopSending(c)
	c.awaitWithin(pullTimeout+patience, "the consumers to read everything", clients.consumedAll)
	logEnd := c.stop()
	c.checkLogsAreEqual(logEnd)
	for _, s := range c.brokers {
		c.checkStore(s, clients)
	}
	if *rounds > 0 && *only == "" && c.failovers == 0 {
		t.Error("no round has led to a failover")
	}

	summary := fmt.Sprintf("%d rounds with seed %d in %v:\n", *rounds, *seed, elapsed.Round(time.Second))
	for _, kind := range kinds {
		if played[kind.name] > 0 {
			summary += fmt.Sprintf("%5d  %s\n", played[kind.name], kind.name)
		}
	}
	t.Logf("%s%d failovers, %d cuts, %d bytes of log\n%s\nafter healing, all producers could send within %.1f s",
		summary, c.failovers, c.cuts(), logEnd, clients.summary(), slowest.Seconds())
}

func now() string { return time.Now().Format(timeLayout) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
