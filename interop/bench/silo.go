package main

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"time"

	"github.com/silo/silo"
	"github.com/silo/silo/interop/rocketmq"
)

// siloStore is the twin of Load.java and Timings.java.
type siloStore struct{ *silo.Store }

func openSilo(ctx context.Context, dir string, sync bool) (*entrant, error) {
	opts, settings := &silo.Options{Flush: silo.FlushAsync}, "FlushAsync"
	if sync {
		opts.Flush, settings = silo.FlushSync, "FlushSync"
	}
	s, err := silo.Open(ctx, dir, opts)
	if err != nil {
		return nil, err
	}
	return &entrant{store: siloStore{s}, peer: siloPeer, settings: settings}, nil
}

func message(load rocketmq.Load, i int, keys []string, body []byte) silo.Message {
	return silo.Message{Queue: silo.Queue{Topic: load.Topic, ID: i % load.Queues}, Tag: load.Tag, Keys: keys, Body: body}
}

func (s siloStore) put(ctx context.Context, load rocketmq.Load) (time.Duration, error) {
	body, keys := randomBytes(load.BodyBytes), keysOf(load)
	runtime.GC()
	start := time.Now()
	err := inWriters(load, func(i int) error {
		_, err := s.Put(ctx, message(load, i, keys[i:i+1], body))
		return err
	})
	if err != nil {
		return 0, err
	}
	// Reading the last message back, by key and by offset, counts any dispatch that was put off.
	last, err := s.only(ctx, load.Topic, keys[load.Messages-1])
	if err != nil {
		return 0, err
	}
	_, err = s.Get(ctx, last.Queue, last.QueueOffset, nil)
	return time.Since(start), err
}

func (s siloStore) only(ctx context.Context, topic, key string) (silo.Record, error) {
	found, err := s.Query(ctx, topic, key, nil)
	if err != nil {
		return silo.Record{}, err
	}
	if len(found) != 1 {
		return silo.Record{}, fmt.Errorf("found %d messages with key %s, want 1", len(found), key)
	}
	return found[0], nil
}

func (s siloStore) pace(ctx context.Context, load rocketmq.Load, perSecond int) (time.Duration, error) {
	body, keys, took := randomBytes(load.BodyBytes), keysOf(load), make([]time.Duration, load.Messages)
	runtime.GC()
	start := time.Now()
	for i := range took {
		due := time.Duration(i) * time.Second / time.Duration(perSecond)
		for time.Since(start) < due {
			continue // a sleep would be longer than the gap between two puts
		}
		if _, err := s.Put(ctx, message(load, i, keys[i:i+1], body)); err != nil {
			return 0, err
		}
		took[i] = time.Since(start) - due
	}
	slices.Sort(took)
	return took[len(took)*999/1000], nil
}

// consume has no more to do for CheckBody than for TouchBody, because View always checks CRCs.
func (s siloStore) consume(ctx context.Context, load rocketmq.Load, passes int, use rocketmq.BodyUse) (time.Duration, error) {
	depth := silo.QueueOffset(load.Messages / load.Queues)
	from := make([]silo.QueueOffset, load.Queues)
	for id := range from {
		from[id] = s.Range(silo.Queue{Topic: load.Topic, ID: id}).Max - depth
	}
	bodyBytes, firsts, opts := 0, 0, &silo.GetOptions{MaxCount: batch}
	read := func(page silo.Page) error {
		for i := range page.Records {
			body := page.Records[i].Body
			bodyBytes += len(body)
			firsts += int(body[0])
		}
		return nil
	}
	if use == rocketmq.CopyBody {
		buffer := make([]byte, load.BodyBytes)
		read = func(page silo.Page) error {
			for i := range page.Records {
				bodyBytes += copy(buffer, page.Records[i].Body)
			}
			return nil
		}
	}
	start := time.Now()
	for range passes {
		for done := silo.QueueOffset(0); done < depth; done += batch {
			for id := range from {
				if err := s.View(ctx, silo.Queue{Topic: load.Topic, ID: id}, from[id]+done, opts, read); err != nil {
					return 0, err
				}
			}
		}
	}
	elapsed := time.Since(start)
	runtime.KeepAlive(firsts) // so that the compiler keeps the reads
	if want := passes * load.Messages * load.BodyBytes; bodyBytes != want {
		return 0, fmt.Errorf("read %d bytes of bodies, want %d", bodyBytes, want)
	}
	return elapsed, nil
}

func (s siloStore) find(ctx context.Context, load rocketmq.Load, among int) (time.Duration, error) {
	keys := make([]string, load.Messages)
	for i := range keys {
		keys[i] = key((load.First + i) * rocketmq.KeyStride % among)
	}
	runtime.GC()
	start := time.Now()
	for _, key := range keys {
		if _, err := s.only(ctx, load.Topic, key); err != nil {
			return 0, err
		}
	}
	return time.Since(start), nil
}

func (s siloStore) flood(ctx context.Context, load rocketmq.Load) error {
	body := randomBytes(load.BodyBytes)
	return floodWith(load, func(i int) error {
		_, err := s.Put(ctx, message(load, i, []string{key(load.First + i)}, body))
		return err
	})
}

// floodWith returns after the puts of load, and goes on for as many again, so that a kill meets it at work.
func floodWith(load rocketmq.Load, put func(i int) error) error {
	reached := make(chan error, 2) // the first counts
	go func() {
		for i := range 2 * load.Messages {
			if err := put(i); err != nil {
				reached <- err
				return
			}
			if i+1 == load.Messages {
				reached <- nil
			}
		}
	}()
	return <-reached
}

func (s siloStore) putAndGet(ctx context.Context, load rocketmq.Load) error {
	receipt, err := s.Put(ctx, message(load, 0, []string{key(load.First)}, randomBytes(load.BodyBytes)))
	if err != nil {
		return err
	}
	page, err := s.Get(ctx, receipt.Queue, receipt.QueueOffset, nil)
	if err == nil && len(page.Records) != 1 {
		err = fmt.Errorf("the first get has %d records, want 1", len(page.Records))
	}
	return err
}

func (s siloStore) readable(context.Context) (messages int64, err error) {
	for _, q := range s.Queues() {
		messages += int64(q.Max - q.Min)
	}
	return messages, nil
}

func (s siloStore) flush(ctx context.Context) error { return s.Flush(ctx) }

func (s siloStore) close() error { return s.Close() }
