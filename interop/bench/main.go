// Command bench times Silo and its peers on the same work, and holds the ratios
// against their targets. Run it from interop/ on an idle Linux machine:
//
//	go run ./bench
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"runtime/pprof"
	"syscall"
	"time"
)

type options struct {
	rows, peers *regexp.Regexp
	rounds      int
	trials      int
	steady      time.Duration
	scale       float64
	rate        int
	from        []string

	dir, json, chart, cpuProfile, pprofDir string
}

func main() {
	log.SetFlags(log.Ltime)
	serveIfChild()
	o := options{rows: new(regexp.Regexp), peers: new(regexp.Regexp)}
	flag.TextVar(o.rows, "rows", regexp.MustCompile("."), "run the rows that match this `regexp`")
	flag.TextVar(o.peers, "peers", regexp.MustCompile("."), "run those of silo, rocketmq, jetstream and bare that match this `regexp`")
	flag.IntVar(&o.rounds, "rounds", 3, "timed rounds")
	flag.IntVar(&o.trials, "trials", 5, "failovers of each peer in the rows failover/kill and failover/stop")
	flag.DurationVar(&o.steady, "steady", 20*time.Minute, "how long the load lasts in the failover/steady rows")
	flag.Float64Var(&o.scale, "scale", 1, "multiply the numbers of messages by this")
	flag.IntVar(&o.rate, "rate", 0, "puts a second in the latency row (default half of RocketMQ's maximum)")
	flag.StringVar(&o.dir, "dir", "target", "`directory` for the stores, on the disk to be measured")
	flag.StringVar(&o.json, "json", "", "save the results to this `file` (default bench-TIME.json in -dir)")
	flag.StringVar(&o.chart, "chart", "", "draw the ratios in this SVG `file`")
	flag.StringVar(&o.cpuProfile, "cpuprofile", "", "write this process's CPU profile to a `file`")
	flag.StringVar(&o.pprofDir, "pprof", "", "save profiles of silo serve in the grpc and remoting rows to this `directory`")
	flag.Func("from", "run nothing, and report the results in this `file`; repeat it to merge, later over earlier", func(path string) error {
		o.from = append(o.from, path)
		return nil
	})
	flag.Parse()
	if flag.NArg() > 0 || o.rounds < 1 || o.trials < 1 || o.steady <= 0 || !(o.scale > 0) || o.rate < 0 {
		log.Print("bench takes no arguments, and -rounds, -trials, -steady, -scale and -rate must be positive")
		os.Exit(2)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, o)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

// run reports what it has measured even if some rows have failed.
func run(ctx context.Context, o options) (err error) {
	var all *results
	if len(o.from) > 0 {
		if all, err = loadResults(o.from); err != nil {
			return err
		}
	} else {
		if o.json == "" {
			o.json = filepath.Join(o.dir, time.Now().Format("bench-20060102-150405.json"))
		}
		b := &bench{options: o, results: newResults()}
		all, err = b.results, profiled(o.cpuProfile, func() error { return b.run(ctx) })
	}
	if len(all.Rows) == 0 {
		return errors.Join(err, errors.New("there are no results; -rows and -peers may have left nothing to run"))
	}
	err = errors.Join(err, printTables(os.Stdout, all))
	if o.json != "" {
		log.Print("the results are in ", o.json)
		err = errors.Join(err, all.save(o.json))
	}
	if o.chart != "" {
		err = errors.Join(err, os.WriteFile(o.chart, drawChart(all), 0o644))
	}
	return err
}

func profiled(path string, work func() error) error {
	if path == "" {
		return work()
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	if err = pprof.StartCPUProfile(file); err == nil {
		err = work()
		pprof.StopCPUProfile()
	}
	return errors.Join(err, file.Close())
}
