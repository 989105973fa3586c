package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/silo/silo/internal/server/remoting/wire"
	"github.com/silo/silo/internal/test/wiretest"
	"github.com/silo/silo/interop/rocketmq"
	"github.com/silo/silo/interop/siloserve"
)

// grpcGroup is the name that Bench.java derives from the topic.
const grpcGroup = topic + "-group"

// A grpcServer is all that a gRPC client needs: Silo, or RocketMQ's name server and its broker with the proxy.
type grpcServer struct {
	peer, settings                    string
	endpoint, namesrvAddr, brokerAddr string
	pids                              []int
	kill                              func()

	profiler profiler

	names, broker *wire.Peer // for admin requests
}

// onEachGRPCServer measures a new server of each selected peer in turn.
func onEachGRPCServer(ctx context.Context, b *bench, row, dir string, measure func(*grpcServer) error) error {
	starts := map[string]func(context.Context, *bench, string) (*grpcServer, error){siloPeer: startSiloGRPC, rocketMQPeer: startRocketMQProxy}
	for _, peer := range []string{siloPeer, rocketMQPeer} {
		if !b.runs(peer) {
			continue
		}
		log.Printf("%s: starting %s", row, peer)
		syscall.Sync()
		s, err := starts[peer](ctx, b, filepath.Join(dir, peer))
		if err == nil {
			s.peer = peer
			err = s.withAdmin(ctx, measure)
			s.kill()
		}
		if err = errors.Join(err, os.RemoveAll(filepath.Join(dir, peer))); err != nil {
			return fmt.Errorf("%s: %w", peer, err)
		}
	}
	return nil
}

func startSiloGRPC(ctx context.Context, b *bench, dir string) (*grpcServer, error) {
	config := siloserve.Config{Dir: dir, Settings: map[string]string{"flushDiskType": "ASYNC_FLUSH"}, Flags: pprofFlags(b.pprofDir)}
	s, err := siloserve.Start(ctx, config)
	if err != nil {
		return nil, err
	}
	return &grpcServer{
		settings: "flushDiskType=ASYNC_FLUSH", endpoint: s.NamesrvAddr, namesrvAddr: s.NamesrvAddr, brokerAddr: s.BrokerAddr,
		pids: []int{s.Pid}, kill: s.Kill, profiler: profiler{s.HTTPAddr, b.pprofDir},
	}, nil
}

func startRocketMQProxy(ctx context.Context, _ *bench, dir string) (*grpcServer, error) {
	names, err := rocketmq.StartNameServer(ctx, rocketmq.Config{Version: rocketmq.ServerV5})
	if err != nil {
		return nil, err
	}
	config := mapped.config(false)
	config.Version, config.JVMFlags = rocketmq.ServerV5, brokerJVM
	settings := describe(config)
	config.Settings["namesrvAddr"] = names.Addr
	s, err := rocketmq.StartProxy(ctx, dir, config)
	if err != nil {
		names.Kill()
		return nil, err
	}
	return &grpcServer{
		settings: settings, endpoint: s.GRPCAddr, namesrvAddr: names.Addr, brokerAddr: s.Addr,
		pids: []int{s.Pid(), names.Pid()}, kill: func() { s.Kill(); names.Kill() },
	}, nil
}

// withAdmin connects to the remoting ports and creates the group, before it calls use.
func (s *grpcServer) withAdmin(ctx context.Context, use func(*grpcServer) error) (err error) {
	own := wire.NewServer(wire.Config{Limits: wire.Limits{Idle: time.Hour}})
	defer own.Close()
	if s.names, err = own.Dial(ctx, s.namesrvAddr, nil); err != nil {
		return err
	}
	if s.broker, err = own.Dial(ctx, s.brokerAddr, nil); err != nil {
		return err
	}
	if _, err := ask(ctx, s.broker, wiretest.Request(wire.UpdateGroup, `{"groupName":"`+grpcGroup+`"}`)); err != nil {
		return err
	}
	return use(s)
}

// createTopic returns once the name server has the topic's route.
func (s *grpcServer) createTopic(ctx context.Context, name string, queues int) error {
	_, err := ask(ctx, s.broker, wiretest.Request(wire.UpdateTopic, "", "topic", name, "defaultTopic", "TBW102",
		"readQueueNums", queues, "writeQueueNums", queues, "perm", 6, "topicFilterType", "SINGLE_TAG", "order", false,
		"attributes", "+message.type=NORMAL"))
	if err != nil {
		return err
	}
	return until(ctx, func() error {
		_, err := ask(ctx, s.names, wiretest.Request(wire.Route, "", "topic", name))
		return err
	})
}

func ask(ctx context.Context, peer *wire.Peer, request wire.Command) (*wire.Command, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	answer, err := peer.Ask(ctx, request)
	if err == nil {
		err = answer.Err()
	}
	if err != nil {
		return nil, fmt.Errorf("request %d: %w", request.Code, err)
	}
	return answer, nil
}

// until repeats check until it succeeds, for at most callTimeout.
func until(ctx context.Context, check func() error) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	for {
		err := check()
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return errors.Join(err, context.Cause(ctx))
		case <-time.After(100 * time.Millisecond):
		}
	}
}

func (s *grpcServer) series(values ...float64) series {
	return series{Peer: s.peer, Settings: s.settings, Values: values}
}
