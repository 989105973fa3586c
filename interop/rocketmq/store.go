package rocketmq

import (
	"context"
	"os"
	"path/filepath"
	"time"
)

// Settings are named and written as in broker.conf. For a store they are fields
// of MessageStoreConfig, and one that the release does not have is an error. A
// server takes any key of its file, and ignores those that it does not know.
type Settings map[string]string

// Config says how to run a store or a server.
type Config struct {
	Version  Version
	Settings Settings
	JVMFlags []string // nil: a small heap and a quick start
}

// A Store is a DefaultMessageStore in a JVM of its own. Its replication port
// listens on 127.0.0.1. Its methods may be called concurrently, and its reads
// see every acknowledged put.
type Store struct{ jvm *jvm }

// request is the twin of StoreDriver.Request.
type request struct {
	Op       string    `json:"op"`
	Dir      string    `json:"dir,omitempty"`
	Settings Settings  `json:"settings,omitempty"`
	Messages []Message `json:"messages,omitempty"`
	Topic    string    `json:"topic,omitempty"`
	QueueID  int       `json:"queueId,omitempty"`
	Tag      string    `json:"tag,omitempty"`
	Key      string    `json:"key,omitempty"`
	Time     int64     `json:"time,omitempty"`
	Load     Load      `json:"load,omitzero"`
	Count    int       `json:"count,omitempty"`
	Use      BodyUse   `json:"use,omitempty"`
}

// Open loads, recovers and starts the store in dir. The caller must call Stop
// or Kill. The JVM is also killed when ctx ends.
func Open(ctx context.Context, dir string, config Config) (*Store, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	j, err := startJVM(ctx, config.Version, config.JVMFlags, "silo.StoreDriver")
	if err != nil {
		return nil, err
	}
	if _, err := call[bool](j, request{Op: "open", Dir: dir, Settings: config.Settings}); err != nil {
		j.kill()
		return nil, err
	}
	return &Store{j}, nil
}

// Stop shuts the store down cleanly and ends the JVM.
func (s *Store) Stop() error { return s.jvm.stop() }

// Kill sends SIGKILL and waits for the JVM to end; a call in progress fails.
// After Stop or Kill it does nothing.
func (s *Store) Kill() { s.jvm.kill() }

// Pid returns the JVM's process id.
func (s *Store) Pid() int { return s.jvm.cmd.Process.Pid }

// Signal sends a signal to the JVM, such as SIGSTOP or SIGCONT. It does not wait for the effect.
func (s *Store) Signal(signal os.Signal) error { return s.jvm.cmd.Process.Signal(signal) }

// Put stores the messages one by one. After an error some may be stored.
func (s *Store) Put(messages ...Message) ([]Receipt, error) {
	return call[[]Receipt](s.jvm, request{Op: "put", Messages: messages})
}

// PutBatch stores one batch. Of all but the first message it uses only Body,
// Flag and Properties.
func (s *Store) PutBatch(messages ...Message) ([]Receipt, error) {
	return call[[]Receipt](s.jvm, request{Op: "putBatch", Messages: messages})
}

// Set changes a field of the running store's MessageStoreConfig.
func (s *Store) Set(key, value string) error {
	_, err := call[bool](s.jvm, request{Op: "set", Settings: Settings{key: value}})
	return err
}

// Flush syncs the log.
func (s *Store) Flush() error {
	_, err := call[int64](s.jvm, request{Op: "flush"})
	return err
}

// Queues lists the queues in order of topic and id.
func (s *Store) Queues() ([]Queue, error) {
	return call[[]Queue](s.jvm, request{Op: "queues"})
}

// Read returns a queue's messages. With a tag, it returns those whose queue
// entry holds that tag's hash.
func (s *Store) Read(topic string, queueID int, tag string) ([]Message, error) {
	return call[[]Message](s.jvm, request{Op: "read", Topic: topic, QueueID: queueID, Tag: tag})
}

// Log returns every record of the log, including those that no queue holds.
func (s *Store) Log() ([]Message, error) {
	return call[[]Message](s.jvm, request{Op: "log"})
}

// Query returns what the index holds for a key, which can include repeats and
// messages whose key merely has the same hash.
func (s *Store) Query(topic, key string) ([]Message, error) {
	return call[[]Message](s.jvm, request{Op: "query", Topic: topic, Key: key})
}

// OffsetAt returns the queue offset for a time in Unix milliseconds: in
// RocketMQ 5 the first at or after it, in RocketMQ 4 a near one.
func (s *Store) OffsetAt(topic string, queueID int, millis int64) (int64, error) {
	return call[int64](s.jvm, request{Op: "offsetAt", Topic: topic, QueueID: queueID, Time: millis})
}

// Expire runs retention once, which goes by the segments' modification times,
// and returns how many it deleted.
func (s *Store) Expire() (int, error) {
	return call[int](s.jvm, request{Op: "expire"})
}

// Run makes the puts of load, and returns the time from the first until all
// are readable.
func (s *Store) Run(load Load) (time.Duration, error) {
	return call[time.Duration](s.jvm, request{Op: "load", Load: load})
}
