package main

import (
	"context"
	"errors"
	"log"

	"golang.org/x/sync/errgroup"

	"github.com/silo/silo/interop/rocketmq"
)

const (
	grpcRoundMessages = 19_200
	grpcWarmUpRounds  = 20 // RocketMQ still gains after ten
)

// A grpcLoadJob sends and then receives through RocketMQ's gRPC client for Java. As in a
// brokerJob, one server's rounds follow each other.
type grpcLoadJob struct{}

func (grpcLoadJob) rows() []string {
	return []string{grpcSendRow, grpcSendRateRow, grpcReceiveRow, grpcReceiveRateRow, grpcMemoryRow}
}

func (grpcLoadJob) run(ctx context.Context, b *bench, dir string) error {
	return onEachGRPCServer(ctx, b, grpcSendRow, dir, func(s *grpcServer) error { return loadGRPC(ctx, b, s) })
}

func loadGRPC(ctx context.Context, b *bench, s *grpcServer) error {
	load := newLoad(1024, 16, 16)
	load.Messages = b.scaled(grpcRoundMessages/load.Writers, 1) * load.Writers
	if err := s.createTopic(ctx, load.Topic, load.Queues); err != nil {
		return err
	}
	client, stop, err := startJavaClient(ctx, rocketmq.GRPCClient, "silo.grpc.Bench", s.endpoint, load.Topic)
	if err != nil {
		return err
	}
	defer stop()

	// One more round is sent than received, so that no receive has to wait for a message.
	sent, err := grpcRounds(ctx, b, s, client, grpcSendRow, request{Op: "send", Load: load}, grpcWarmUpRounds+1)
	if err != nil {
		return err
	}
	err = errors.Join(b.record(grpcSendRow, s.series(sent.perCPUSecond...)), b.record(grpcSendRateRow, s.series(sent.perSecond...)))
	if err != nil || !b.wants(grpcReceiveRow, grpcReceiveRateRow, grpcMemoryRow) {
		return err
	}
	received, err := grpcRounds(ctx, b, s, client, grpcReceiveRow, request{Op: "receive", Load: load}, grpcWarmUpRounds)
	if err != nil {
		return err
	}
	for i := range received.peakMiB {
		received.peakMiB[i] = max(received.peakMiB[i], sent.peakMiB[i])
	}
	return errors.Join(
		b.record(grpcReceiveRow, s.series(received.perCPUSecond...)), b.record(grpcReceiveRateRow, s.series(received.perSecond...)),
		b.record(grpcMemoryRow, s.series(received.peakMiB...)))
}

// grpcFigures has a value of each kind for each timed round.
type grpcFigures struct{ perCPUSecond, perSecond, peakMiB []float64 }

func grpcRounds(ctx context.Context, b *bench, s *grpcServer, client *remote, row string, work request, warmUps int) (grpcFigures, error) {
	var figures grpcFigures
	var profiler errgroup.Group
	for round := -warmUps; round < b.rounds; round++ {
		if round == 0 {
			profiler.Go(func() error { return s.profiler.save(ctx, row, "profile?seconds=5") })
		}
		spent, err := spend(client, work, s.pids...)
		if err != nil {
			return figures, err
		}
		work.Load.First += work.Load.Messages
		rate := perSecond(work.Load.Messages, spent.cpu)
		if round < 0 {
			// These show whether the JVM's rate has levelled off.
			log.Printf("%s: %s warms up: %s %s", row, s.peer, figure(rate), messagesPerCPUSecond)
			continue
		}
		figures.perCPUSecond = append(figures.perCPUSecond, rate)
		figures.perSecond = append(figures.perSecond, perSecond(work.Load.Messages, spent.elapsed))
		figures.peakMiB = append(figures.peakMiB, spent.peakMiB)
	}
	return figures, profiler.Wait()
}
