package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strconv"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/silo/silo/interop/rocketmq"
)

// A jetStreamStore is an embedded server without a port, and one stream in its
// file store. By default that writes a message before it acknowledges it, and
// syncs later, which is as durable as async flush.
type jetStreamStore struct {
	server    *server.Server
	conn      *nats.Conn
	js        jetstream.JetStream
	stream    jetstream.Stream
	pullBatch int // messages that its consumer asks for at once
}

func openJetStream(ctx context.Context, dir string, sync bool, retention jetstream.RetentionPolicy) (*entrant, error) {
	embedded, err := server.NewServer(&server.Options{
		JetStream: true, StoreDir: dir, SyncAlways: sync,
		DontListen: true, Host: "127.0.0.1", NoSigs: true, NoLog: true,
	})
	if err != nil {
		return nil, err
	}
	embedded.Start()
	s := &jetStreamStore{server: embedded}
	if err := s.connect(ctx, retention); err != nil {
		return nil, errors.Join(err, s.close())
	}
	return &entrant{store: s, peer: jetStreamPeer, settings: fmt.Sprintf("%s SyncAlways=%t", server.VERSION, sync)}, nil
}

func (s *jetStreamStore) connect(ctx context.Context, retention jetstream.RetentionPolicy) (err error) {
	if !s.server.ReadyForConnections(time.Minute) {
		return errors.New("the server is not ready after a minute")
	}
	if s.conn, err = nats.Connect("", nats.InProcessServer(s.server), nats.NoReconnect(), nats.Timeout(time.Minute)); err != nil {
		return err
	}
	if s.js, err = jetstream.New(s.conn); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	s.stream, err = s.js.CreateStream(ctx, jetstream.StreamConfig{
		Name: topic, Subjects: []string{topic + ".*"}, Storage: jetstream.FileStorage, Retention: retention,
	})
	return err
}

func (s *jetStreamStore) put(ctx context.Context, load rocketmq.Load) (time.Duration, error) {
	// Without a deadline, the client would set a timer for each message.
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	body, keys, tags := randomBytes(load.BodyBytes), keysOf(load), []string{load.Tag}
	subjects := make([]string, load.Queues)
	for id := range subjects {
		subjects[id] = load.Topic + "." + strconv.Itoa(id)
	}
	runtime.GC()
	start := time.Now()
	err := inWriters(load, func(i int) error {
		header := nats.Header{"Tag": tags, "Key": keys[i : i+1]}
		_, err := s.js.PublishMsg(ctx, &nats.Msg{Subject: subjects[i%load.Queues], Header: header, Data: body})
		return err
	})
	return time.Since(start), err
}

func (s *jetStreamStore) readable(ctx context.Context) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	info, err := s.stream.Info(ctx)
	if err != nil {
		return 0, err
	}
	return int64(info.State.Msgs), nil
}

// flush has nothing to do: what is acknowledged is with the kernel.
func (s *jetStreamStore) flush(context.Context) error { return nil }

func (s *jetStreamStore) close() error {
	if s.conn != nil {
		s.conn.Close()
	}
	s.server.Shutdown()
	s.server.WaitForShutdown()
	return nil
}
