package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/cli/display"
	"github.com/silo/silo/internal/cli/jsonl"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/checkpoint"
	"github.com/silo/silo/internal/store/recovery"
	"github.com/silo/silo/internal/vfs"
)

type putFlags struct {
	*app
	message    silo.Message
	body       string
	keepTimers bool

	storeOptions *silo.Options
	store        *silo.Store
	line         []byte
}

func (a *app) putCommand() *cobra.Command {
	p := &putFlags{app: a}
	command := &cobra.Command{
		Use:   "put DIR [FILE]",
		Short: "Store messages",
		Long: `Store a message for each line of JSON in FILE or on standard input, or the one
message that --topic and --body give. DIR is created if it is missing.

A line needs only a topic. It may have any field that "silo get --json" prints,
and those in this example:

  {"topic":"orders","queueId":0,"tags":"paid","keys":["order-17"],
   "properties":{"region":"north"},"delayLevel":0,"body":"hello"}

"deliverAt" holds a message back until a time, given in Unix milliseconds or as
in "2027-01-01T08:00:00+08:00". It can't be combined with a delay level.

The timers among the records of "silo dump" are skipped. With --keep-timers they
are stored last, with their destinations and due times, except those that the
input also fires, rolls or recalls.

Each receipt is printed as soon as its message is acknowledged. At a bad line or
an interrupt, put stops and names the line; all lines before it are stored.`,
		Example: `  silo put data --topic orders --tag paid --key order-17 --body hello
  silo put data messages.jsonl --json > receipts.jsonl
  silo get old --topic orders --json | silo put new
  silo get old --waiting --json | silo put new
  silo dump data/silo/quarantine/00000000000000702113.log --json | silo put data --keep-timers`,
	}
	flags := command.Flags()
	flags.StringVarP(&p.message.Queue.Topic, "topic", "t", "", "store one message in this `TOPIC`")
	flags.StringVar(&p.body, "body", "", "that message's body `TEXT`")
	flags.IntVarP(&p.message.Queue.ID, "queue", "q", 0, "that message's queue `ID`")
	flags.StringVar(&p.message.Tag, "tag", "", "that message's `TAG`")
	flags.StringArrayVarP(&p.message.Keys, "key", "k", nil, "a `KEY` of that message; may be repeated")
	flags.BoolVar(&p.keepTimers, "keep-timers", false, "store the timers of a dump that still wait")
	return a.onStore(command, 1, func(ctx context.Context, files []string) error {
		single := flags.Changed("topic") && flags.Changed("body")
		for _, name := range []string{"topic", "body", "queue", "tag", "key"} {
			if flags.Changed(name) && (!single || len(files) > 0) {
				return usagef("--%s is for one message, given by both --topic and --body, and without FILE", name)
			}
		}
		if single && p.keepTimers {
			return usagef("--keep-timers is for the lines of silo dump, and can't be combined with --topic and --body")
		}
		return p.run(ctx, single, files)
	})
}

func (p *putFlags) run(ctx context.Context, single bool, files []string) error {
	signal.Ignore(syscall.SIGPIPE) // a reader that goes away must not leave the store open
	var err error
	if p.storeOptions, err = p.options(writing); err != nil {
		return err
	}
	if p.config != nil {
		if p.config.Broker.Replication.Role == silo.RoleReplica {
			return fmt.Errorf("%s has brokerRole=SLAVE, and a slave's log must match its master's; put to the master", p.configPath)
		}
		// A put takes the store over from RocketMQ, and after that serve would only warn.
		if err := p.config.CheckTakeover(p.dir, p.storeOptions.LogDirs); err != nil {
			return err
		}
	}
	if single {
		err = p.putOne(ctx)
	} else {
		err = p.putLines(ctx, files)
	}
	if p.store != nil {
		err = errors.Join(err, p.store.Close())
	}
	return err
}

// open opens the store, unless it is open already.
func (p *putFlags) open(ctx context.Context) (*silo.Store, error) {
	var err error
	if p.store == nil {
		p.store, err = silo.Open(ctx, p.dir, p.storeOptions)
		p.console.EndProgress()
	}
	return p.store, err
}

// validate returns an error if the store would refuse a message. It only reads the directory.
func (p *putFlags) validate(m silo.Message) error {
	options := *p.storeOptions
	dir := checkpoint.Dir{FS: vfs.OS, Path: p.dir}
	settings := recovery.Settings{
		Dir: dir, LogDirs: options.LogDirs, Sizes: checkpoint.Sizes{Segment: options.SegmentBytes}, DelayLevels: options.DelayLevels,
	}
	if len(settings.LogDirs) == 0 {
		settings.LogDirs = []string{dir.Join(checkpoint.LogDir)}
	}
	// Open reports any problem with the directory itself.
	if segmentBytes, levels, err := recovery.Limits(settings); err == nil {
		options.SegmentBytes, options.DelayLevels = segmentBytes, levels
	}
	return m.Validate(&options)
}

func (p *putFlags) putOne(ctx context.Context) error {
	p.message.Body = []byte(p.body)
	if topic := p.message.Queue.Topic; record.IsSystemTopic(topic) {
		return fmt.Errorf("%s is one of RocketMQ's system topics; choose another name", topic)
	}
	if err := p.validate(p.message); err != nil {
		return err
	}
	store, err := p.open(ctx)
	if err != nil {
		return err
	}
	receipt, err := store.Put(context.WithoutCancel(ctx), p.message)
	if err != nil {
		return err
	}
	if err = p.printReceipt(receipt); err == nil {
		err = p.flush()
	}
	if err != nil {
		return fmt.Errorf("the message is stored, but its receipt can't be printed: %w", err)
	}
	return nil
}

func (p *putFlags) putLines(ctx context.Context, files []string) error {
	file := os.Stdin
	if len(files) > 0 && files[0] != "-" {
		var err error
		if file, err = os.Open(files[0]); err != nil {
			return fmt.Errorf("can't read the messages: %w", err)
		}
		defer file.Close()
	}
	input, err := p.watch(file)
	if err != nil {
		return err
	}
	loader := jsonl.Loader{
		Open:       func() (*silo.Store, error) { return p.open(ctx) },
		OpenAt:     p.openAt(file),
		Options:    p.storeOptions,
		Validate:   p.validate,
		KeepTimers: p.keepTimers,
		Receipt:    p.printReceipt,
		Idle:       p.flush,
		Notice:     p.console.Note,
	}
	if err := loader.Load(ctx, input); err != nil {
		return err
	}
	_, err = p.open(ctx) // an empty input creates an empty store
	return err
}

// openDelay is how long put waits for the first line before it opens the store anyway.
const openDelay = 250 * time.Millisecond

// openAt returns a channel that fires when the store should be opened although no valid
// line has arrived, or nil for never. Opening writes to the store and takes it over from
// RocketMQ, which invalid input must not cause. But a user who types, or feeds a pipe
// slowly, should learn early that the store is locked or damaged.
func (p *putFlags) openAt(input *os.File) <-chan time.Time {
	if _, err := os.Stat(filepath.Join(p.dir, checkpoint.LockFile)); err != nil {
		return nil // the directory is not a store yet
	}
	if info, err := input.Stat(); err == nil && info.Mode().IsRegular() {
		return nil
	}
	return time.After(openDelay)
}

// watch returns the input, with a progress bar if its length is known.
func (p *putFlags) watch(file *os.File) (io.Reader, error) {
	info, err := file.Stat()
	switch {
	case err != nil:
		return nil, err
	case info.IsDir():
		return nil, fmt.Errorf("%s is a directory, not a file of messages; the store comes first: silo put DIR FILE", file.Name())
	case display.IsTerminal(file):
		p.console.Note(`type one message a line, such as {"topic":"orders","body":"hello"}, and end with Ctrl-D`)
	case info.Mode().IsRegular() && showsBar():
		return &watchedReader{Reader: file, console: p.console, total: info.Size()}, nil
	}
	return file, nil
}

type watchedReader struct {
	io.Reader
	console     *display.Console
	done, total int64
}

func (w *watchedReader) Read(p []byte) (int, error) {
	n, err := w.Reader.Read(p)
	w.done += int64(n)
	w.console.Bytes("storing messages", w.done, w.total)
	return n, err
}

func (p *putFlags) printReceipt(r silo.Receipt) error {
	if p.json {
		p.line = jsonl.AppendReceipt(p.line[:0], r)
		// Whole lines only, so that a kill does not leave half a receipt.
		if len(p.line) > p.out.Available() {
			if err := p.flush(); err != nil {
				return err
			}
		}
		_, err := p.out.Write(p.line)
		return err
	}
	if p.table == nil {
		p.startTable(left("TOPIC"), right("QUEUE"), right("OFFSET"), right("LOG OFFSET"), left("ID"))
	}
	return p.table.Row(r.Queue.Topic, number(r.Queue.ID), number(r.QueueOffset), number(r.LogOffset), r.ID())
}
