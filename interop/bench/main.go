// Command bench times Silo and its peers on the same work, in turn. Run it
// from interop/ on an idle machine:
//
//	go run ./bench
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"strconv"
	"syscall"
	"time"

	"github.com/silo/silo/interop/rocketmq"
)

type options struct {
	rows, peers *regexp.Regexp
	rounds      int
	scale       float64
	dir, json   string
}

func main() {
	log.SetFlags(0)
	o := options{rows: new(regexp.Regexp), peers: new(regexp.Regexp)}
	flag.TextVar(o.rows, "rows", regexp.MustCompile("."), "run the rows that match this `regexp`")
	flag.TextVar(o.peers, "peers", regexp.MustCompile("."), "run the peers that match this `regexp`")
	flag.IntVar(&o.rounds, "rounds", 5, "timed rounds, after one to warm up")
	flag.Float64Var(&o.scale, "scale", 1, "multiply the messages in a round by this")
	flag.StringVar(&o.dir, "dir", "target", "`directory` for the stores, on the disk to be measured")
	flag.StringVar(&o.json, "json", "", "also write the results to this `file`")
	flag.Parse()
	if flag.NArg() > 0 || o.rounds < 1 || !(o.scale > 0) {
		log.Print("bench takes no arguments, and -rounds and -scale must be positive")
		os.Exit(2)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, o)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, o options) error {
	if err := os.MkdirAll(o.dir, 0o755); err != nil {
		return err
	}
	var results []result
	for _, r := range rows {
		if !o.rows.MatchString(r.name) {
			continue
		}
		measured, err := measure(ctx, r, o)
		if err != nil {
			return fmt.Errorf("%s: %w", r.name, err)
		}
		results = append(results, measured...)
	}
	if len(results) == 0 {
		return errors.New("-rows and -peers leave nothing to run")
	}
	if err := printTable(os.Stdout, results); err != nil || o.json == "" {
		return err
	}
	return writeJSON(o.json, results)
}

// measure runs one row. Every peer keeps one store for all rounds, so that its
// JIT stays warm, and the peers alternate, so that a slow spell hits them all.
func measure(ctx context.Context, r row, o options) (results []result, err error) {
	root, err := os.MkdirTemp(o.dir, "bench-")
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(root)) }()

	loads := r.loads(o.rounds, o.scale)
	var stores []store
	for i, p := range peers(r) {
		if !o.peers.MatchString(p.name) {
			continue
		}
		s, openErr := p.open(ctx, filepath.Join(root, strconv.Itoa(i)))
		if openErr != nil {
			return nil, fmt.Errorf("%s: %w", p.name, openErr)
		}
		defer func() { err = errors.Join(err, s.close()) }()
		stores = append(stores, s)
		results = append(results, result{Row: r.name, Peer: p.name, Settings: p.settings, Messages: loads[1].Messages})
	}

	for round, load := range loads {
		log.Printf("%s: round %d of %d", r.name, round, o.rounds)
		for turn := range stores {
			i := (turn + round) % len(stores)
			elapsed, err := runRound(ctx, stores[i], load)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", results[i].Peer, err)
			}
			if round > 0 {
				results[i].Rates = append(results[i].Rates, float64(load.Messages)/elapsed.Seconds())
			}
		}
	}
	summarize(results)
	return results, nil
}

func runRound(ctx context.Context, s store, load rocketmq.Load) (time.Duration, error) {
	elapsed, err := s.run(ctx, load)
	if err != nil {
		return 0, err
	}
	readable, err := s.readable()
	if err != nil {
		return 0, err
	}
	if want := int64(load.First + load.Messages); readable != want {
		return 0, fmt.Errorf("%d messages are readable, want %d", readable, want)
	}
	// Untimed, so that the next peer does not pay for this one's dirty pages.
	if err := s.flush(ctx); err != nil {
		return 0, err
	}
	syscall.Sync()
	return elapsed, nil
}
