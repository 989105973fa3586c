package main

import "github.com/silo/silo/interop/rocketmq"

// A row is one kind of work.
type row struct {
	name     string
	sync     bool // a put is acknowledged only once it is on disk
	writers  int
	messages int // in one round
}

var rows = []row{
	{name: "put/async/1", writers: 1, messages: 250_000},
	{name: "put/async/8", writers: 8, messages: 250_000},
	{name: "put/sync/1", sync: true, writers: 1, messages: 3_000},
	{name: "put/sync/64", sync: true, writers: 64, messages: 25_000},
}

// loads returns the warm-up and then the timed rounds.
func (r row) loads(rounds int, scale float64) []rocketmq.Load {
	var loads []rocketmq.Load
	first := 0
	for round := 0; round <= rounds; round++ {
		messages, writers := r.messages, r.writers
		if round == 0 && r.sync {
			// One writer waiting for the disk would take long to get the JIT going.
			messages, writers = 30_000, 64
		}
		messages = max(writers, int(float64(messages)*scale))
		loads = append(loads, rocketmq.Load{
			Topic: "bench", Tag: "paid", Queues: 64, BodyBytes: 1024,
			First: first, Messages: messages, Writers: writers,
		})
		first += messages
	}
	return loads
}
