package silo_test

import (
	"bytes"
	"context"
	"testing"
	"time"

	"github.com/silo/silo"
)

func TestFollowStopsInTheMidstOfABacklog(t *testing.T) {
	inRig(t, small(silo.FlushSync), func(t *testing.T, r *rig) {
		r.fill(orders, 5)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		follow := func(ctx context.Context, stop func()) (records int, last error) {
			for _, last = range r.Follow(ctx, orders, 0) {
				if last == nil {
					records++
					stop()
				}
			}
			return records, last
		}

		records, err := follow(ctx, cancel)
		wantError(t, err, context.Canceled)
		wantEqual(t, "records until the context's end", records, 1)

		records, err = follow(t.Context(), func() { must(t, r.Close()) })
		wantError(t, err, silo.ErrClosed)
		wantEqual(t, "records until Close", records, 1)
	})
}

func TestARetryNamesItsDestinationOnce(t *testing.T) {
	opts := small(silo.FlushSync)
	opts.DelayLevels = []time.Duration{time.Millisecond}
	store := openStore(t, t.TempDir(), opts)
	m := silo.Message{Body: []byte("job")}
	for _, q := range []silo.Queue{orders, {Topic: "retries", ID: 1}} {
		m.Queue, m.DelayLevel = q, 1
		mustPut(t, store, m)
		page, err := store.Get(t.Context(), q, 0, &silo.GetOptions{Wait: patience})
		must(t, err)
		wantEqual(t, "deliveries", len(page.Records), 1)
		for _, name := range []string{"REAL_TOPIC", "REAL_QID"} {
			wantEqual(t, "mentions of "+name, bytes.Count(page.Records[0].Bytes(), []byte(name)), 1)
		}
		m = page.Records[0].Message()
	}
}
