package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"time"

	"github.com/silo/silo"
	"github.com/silo/silo/interop/rocketmq"
)

// childVariable turns this program into a process that serves one Silo store.
const childVariable = "SILO_BENCH_CHILD"

// A child is a Silo store in a process of its own, which can be killed.
type child struct{ *remote }

func restartSilo(ctx context.Context, dir string, load rocketmq.Load) (process, opening, error) {
	return startChild(ctx, dir, load)
}

func startChild(ctx context.Context, dir string, load rocketmq.Load) (child, opening, error) {
	self, err := os.Executable()
	if err != nil {
		return child{}, opening{}, err
	}
	cmd := exec.CommandContext(ctx, self)
	cmd.Env = append(cmd.Environ(), childVariable+"=1")
	r, err := startRemote(cmd)
	if err != nil {
		return child{}, opening{}, err
	}
	answer, err := r.call(request{Op: "restart", Dir: dir, Load: load})
	if err != nil {
		r.Kill()
	}
	return child{r}, answer.opening, err
}

// do makes a request whose answer has no figure.
func (c child) do(op string, load rocketmq.Load) error {
	_, err := c.call(request{Op: op, Load: load})
	return err
}

func (c child) put(_ context.Context, load rocketmq.Load) (time.Duration, error) {
	answer, err := c.call(request{Op: "put", Load: load})
	return answer.Elapsed, err
}

func (c child) readable(context.Context) (int64, error) {
	answer, err := c.call(request{Op: "readable"})
	return answer.Messages, err
}

func (c child) Flood(load rocketmq.Load) error { return c.do("flood", load) }

func (c child) Stop() error {
	defer c.Kill()
	_, err := c.call(request{Op: "stop"})
	return err
}

// serveIfChild does not return in a child, which ends with its input.
func serveIfChild() {
	serveIfBareBroker()
	if os.Getenv(childVariable) == "" {
		return
	}
	requests, replies := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	var s siloStore
	for {
		var req request
		if requests.Decode(&req) != nil {
			os.Exit(0)
		}
		answer, err := serve(context.Background(), &s, req)
		if err != nil {
			answer.Error = err.Error()
		}
		if replies.Encode(answer) != nil {
			os.Exit(1)
		}
	}
}

func serve(ctx context.Context, s *siloStore, req request) (answer reply, err error) {
	switch req.Op {
	case "restart":
		// Where memory cannot be read it stays 0, which its row reports.
		before, _ := anonymousMiB(os.Getpid())
		start := time.Now()
		if s.Store, err = silo.Open(ctx, req.Dir, &silo.Options{Flush: silo.FlushAsync}); err == nil {
			err = s.putAndGet(ctx, req.Load)
		}
		answer.Elapsed = time.Since(start)
		after, _ := anonymousMiB(os.Getpid())
		answer.MiB = after - before
	case "put":
		answer.Elapsed, err = s.put(ctx, req.Load)
	case "flood":
		err = s.flood(ctx, req.Load)
	case "readable":
		answer.Messages, err = s.readable(ctx)
	case "putWaiting":
		err = inWriters(req.Load, s.waitingPutter(ctx, req.Load))
	case "floodWaiting":
		err = floodWith(req.Load, s.waitingPutter(ctx, req.Load))
	case "countWaiting":
		answer.Messages, err = s.countWaiting(ctx, req.Load)
	case "hold":
		err = s.hold(ctx, req.Load)
	case "work":
		answer.Elapsed, err = s.work(ctx, req.Load)
	case "floodWork":
		err = s.floodWork(ctx, req.Load)
	case "lag":
		answer.Messages, err = s.lag(ctx)
	case "stop":
		err = s.Close()
	default:
		err = fmt.Errorf("%w: op %q", errors.ErrUnsupported, req.Op)
	}
	return answer, err
}
