//go:build linux

package chaos

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/silo/silo"
	"github.com/silo/silo/interop/siloserve"
)

// stop ends the servers cleanly once the three logs end at the same offset, and returns that offset.
func (c *cluster) stop() (logEnd int64) {
	c.await("the logs to end at one offset", func() error {
		var ends []int64
		for _, s := range c.brokers {
			end, err := c.observer.LogEnd(c.ctx, s.addr)
			if err != nil {
				return err
			}
			ends = append(ends, end)
		}
		if logEnd = slices.Max(ends); slices.Min(ends) != logEnd {
			return fmt.Errorf("they end at %v", ends)
		}
		return nil
	})
	// The controllers go first, or they would elect a master, which appends to its log.
	for _, s := range c.servers() {
		c.stopCleanly(s)
	}
	return logEnd
}

// checkLogsAreEqual compares whole segments, so a tail that a cut has left behind is found too.
func (c *cluster) checkLogsAreEqual(logEnd int64) {
	for start := int64(0); start < logEnd; start += segmentBytes {
		var first []byte
		for i, s := range c.brokers {
			segment, err := os.ReadFile(filepath.Join(s.dir, "commitlog", fmt.Sprintf("%020d", start)))
			must(c.t, err)
			if i == 0 {
				first = segment
			} else if !bytes.Equal(segment, first) {
				c.t.Errorf("the segments at log offset %d differ between %s and %s", start, c.brokers[0].name, s.name)
				return
			}
		}
	}
}

// checkStore verifies a broker's store, and finds each message that a client was told of at its place.
func (c *cluster) checkStore(s *server, clients *clients) {
	verify, err := siloserve.Command(c.t.Context(), "verify", s.dir)
	must(c.t, err)
	if output, err := verify.CombinedOutput(); err != nil {
		c.t.Errorf("silo verify of %s: %v\n%s", s.name, err, output)
	}

	stored := c.readSerials(s)
	clients.mu.Lock()
	defer clients.mu.Unlock()
	var wrong []string
	for at, known := range clients.claims {
		if serial, found := stored[at]; !found {
			wrong = append(wrong, fmt.Sprintf("%+v has nothing, and should have %+v", at, known))
		} else if serial != known.serial {
			wrong = append(wrong, fmt.Sprintf("%+v has message %d, and should have %+v", at, serial, known))
		}
	}
	if len(wrong) > 0 {
		c.t.Errorf("%s has lost %d messages that were acknowledged or read; for example, %s", s.name, len(wrong), wrong[0])
	}
}

// readSerials returns the serial number of each message, which its body begins with.
func (c *cluster) readSerials(s *server) map[place]int64 {
	store, err := silo.Open(c.t.Context(), s.dir, &silo.Options{ReadOnly: true})
	must(c.t, err)
	defer func() { must(c.t, store.Close()) }()
	serials := map[place]int64{}
	for id := range queues {
		for next := silo.QueueOffset(0); ; {
			page, err := store.Get(c.t.Context(), silo.Queue{Topic: topic, ID: id}, next, nil)
			must(c.t, err)
			if len(page.Records) == 0 {
				break
			}
			for _, record := range page.Records {
				number, _, _ := bytes.Cut(record.Body, []byte(" "))
				serials[place{id, int64(record.QueueOffset)}], err = strconv.ParseInt(string(number), 10, 64)
				must(c.t, err)
			}
			next = page.Next
		}
	}
	return serials
}

// cuts counts the tails that the brokers have moved to their quarantines.
func (c *cluster) cuts() (count int) {
	for _, s := range c.brokers {
		entries, err := os.ReadDir(filepath.Join(s.dir, "silo", "quarantine"))
		if !errors.Is(err, fs.ErrNotExist) {
			must(c.t, err)
		}
		count += len(entries)
	}
	return count
}
