package silo_test

import (
	"context"
	"errors"
	"iter"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/silo/silo"
)

// heldUnder returns the descriptors and mappings that the process has of files under dir.
func heldUnder(t *testing.T, dir string) (held []string) {
	mappings, err := os.ReadFile("/proc/self/maps")
	if err != nil {
		t.Skip("this system does not list a process's files")
	}
	held = strings.Split(string(mappings), "\n")
	links, err := filepath.Glob("/proc/self/fd/*")
	must(t, err)
	for _, link := range links {
		if target, err := os.Readlink(link); err == nil {
			held = append(held, target)
		}
	}
	return slices.DeleteFunc(held, func(line string) bool { return !strings.Contains(line, dir) })
}

func firstError(records iter.Seq2[silo.Record, error]) error {
	for _, err := range records {
		if err != nil {
			return err
		}
	}
	return nil
}

func errorOf[T any](_ T, err error) error { return err }

func TestCloseEndsEverything(t *testing.T) {
	inEachFlushMode(t, func(t *testing.T, opts *silo.Options) {
		ctx, dir, m := t.Context(), t.TempDir(), sceneMessage(0)
		writer := openStore(t, dir, opts)
		var last silo.Receipt
		for range 40 {
			last = mustPut(t, writer, m)
		}
		for _, store := range []*silo.Store{writer, openStore(t, dir, &silo.Options{ReadOnly: true})} {
			wantEqual(t, "messages", len(readQueue(t, store, orders)), 40)
			must(t, errorOf(store.Query(ctx, orders.Topic, "key", nil)))
			if len(heldUnder(t, dir)) == 0 {
				t.Fatal("an open store seems to hold no file")
			}
			must(t, store.Close())
			for call, err := range map[string]error{
				"Put":       errorOf(store.Put(ctx, m)),
				"PutBatch":  errorOf(store.PutBatch(ctx, []silo.Message{m})),
				"Submit":    errorOf(store.Submit(ctx, m)),
				"Flush":     store.Flush(ctx),
				"Get":       errorOf(store.Get(ctx, orders, 0, nil)),
				"View":      store.View(ctx, orders, 0, nil, func(silo.Page) error { return nil }),
				"Lookup":    errorOf(store.Lookup(ctx, 0)),
				"LookupID":  errorOf(store.LookupID(ctx, last.ID())),
				"Query":     errorOf(store.Query(ctx, orders.Topic, "key", nil)),
				"OffsetAt":  errorOf(store.OffsetAt(ctx, orders, last.StoreTime)),
				"Follow":    firstError(store.Follow(ctx, orders, 0)),
				"FollowLog": firstError(store.FollowLog(ctx, 0)),
			} {
				if !errors.Is(err, silo.ErrClosed) {
					t.Errorf("%s after Close: %v", call, err)
				}
			}
			wantEqual(t, "messages after Close", store.Stats().Messages, 40)
		}
		wantEqual(t, "files held", heldUnder(t, dir), nil)
	})
}

func TestCloseRacesWithCalls(t *testing.T) {
	inEachFlushMode(t, func(t *testing.T, opts *silo.Options) {
		ctx, dir := t.Context(), t.TempDir()
		store := openStore(t, dir, opts)
		var group sync.WaitGroup
		untilClosed := func(call func() error) {
			group.Go(func() {
				var err error
				for err == nil {
					err = call()
				}
				if !errors.Is(err, silo.ErrClosed) || errors.Is(err, silo.ErrMaybeStored) {
					t.Errorf("a call that raced with Close: %v", err)
				}
			})
		}
		acknowledged := make([]int, 4)
		for id := range acknowledged {
			q := silo.Queue{Topic: "orders", ID: id}
			untilClosed(func() error {
				_, err := store.Put(ctx, silo.Message{Queue: q, Keys: []string{"key"}})
				if err == nil {
					acknowledged[id]++
				}
				return err
			})
		}
		untilClosed(func() error {
			return errorOf(store.Get(ctx, silo.Queue{Topic: "idle"}, 0, &silo.GetOptions{Wait: time.Hour}))
		})
		untilClosed(func() error { return errorOf(store.Query(ctx, "orders", "key", &silo.QueryOptions{MaxCount: 3})) })
		untilClosed(func() error { return firstError(store.Follow(ctx, orders, 0)) })
		untilClosed(func() error { return firstError(store.FollowLog(ctx, 0)) })
		for r, err := range store.Follow(ctx, orders, 0) {
			if must(t, err); r.QueueOffset == 20 {
				break
			}
		}
		must(t, store.Close())
		group.Wait()

		reopened := openStore(t, dir, opts)
		for id, want := range acknowledged {
			wantEqual(t, "messages", len(readQueue(t, reopened, silo.Queue{Topic: "orders", ID: id})), want)
		}
		must(t, reopened.Close())
		wantEqual(t, "files held", heldUnder(t, dir), nil)
	})
}

func TestGetWaits(t *testing.T) {
	inEachFlushMode(t, func(t *testing.T, opts *silo.Options) {
		store := openStore(t, t.TempDir(), opts)
		page, err := store.Get(t.Context(), orders, 0, &silo.GetOptions{Wait: time.Millisecond})
		must(t, err)
		wantEqual(t, "records after the wait", len(page.Records), 0)

		paid := &silo.GetOptions{Wait: time.Minute, Tags: []string{"paid"}}
		brief, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		wantError(t, errorOf(store.Get(brief, orders, 0, paid)), context.DeadlineExceeded)

		done := make(chan error)
		go func() {
			var err error
			page, err = store.Get(t.Context(), orders, 0, paid)
			done <- err
		}()
		mustPut(t, store, silo.Message{Queue: orders, Tag: "placed"})
		want := mustPut(t, store, silo.Message{Queue: orders, Tag: "paid"})
		must(t, <-done)
		wantEqual(t, "records", len(page.Records), 1)
		wantEqual(t, "receipt", page.Records[0].Receipt(), want)
	})
}

func TestFollowSeesOldAndNewMessages(t *testing.T) {
	inEachFlushMode(t, func(t *testing.T, opts *silo.Options) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		dir := t.TempDir()
		writer := openStore(t, dir, opts)
		var all, queued []silo.Receipt
		putMore := func() {
			for range 6 {
				r := mustPut(t, writer, sceneMessage(0))
				queued, all = append(queued, r), append(all, r, mustPut(t, writer, silo.Message{Queue: silo.Queue{Topic: "other"}}))
			}
		}
		follow := func(records iter.Seq2[silo.Record, error], want *[]silo.Receipt) {
			var got []silo.Receipt
			old := len(*want)
			for r, err := range records {
				must(t, err)
				if got = append(got, r.Receipt()); len(got) == old {
					putMore()
				} else if len(got) == len(*want) {
					break
				}
			}
			wantEqual(t, "followed", got, *want)
		}
		putMore()
		for _, store := range []*silo.Store{writer, openStore(t, dir, &silo.Options{ReadOnly: true})} {
			follow(store.Follow(ctx, orders, 0), &queued)
			follow(store.FollowLog(ctx, 0), &all)
		}
		cancel()
		wantError(t, firstError(writer.Follow(ctx, orders, 0)), context.Canceled)
	})
}

func TestAsyncPutAllocatesNothing(t *testing.T) {
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Skip("the race detector empties pools at random")
	}
	store := openStore(t, t.TempDir(), &silo.Options{Flush: silo.FlushAsync, SegmentBytes: 8 << 20, IndexSlots: 1000, IndexEntries: 8000})
	ctx, m := t.Context(), silo.Message{Queue: orders, Tag: "paid", Keys: []string{"order-17"}, Body: make([]byte, 1024)}
	wantEqual(t, "allocations", testing.AllocsPerRun(2000, func() {
		if _, err := store.Put(ctx, m); err != nil {
			t.Fatal(err)
		}
	}), 0)
}
