package backup

import (
	"context"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/silo/silo/internal/record"
)

func TestABundleThatNoRestoreWouldReadIsNotMade(t *testing.T) {
	b, large := &bundle{files: map[string][]byte{}}, make([]byte, 1<<20)
	for name := range maxBundleBytes / len(large) {
		b.files[configPath(strings.Repeat("x", name))] = large
	}
	if _, err := b.entries(); err == nil || !strings.Contains(err.Error(), "out of config/") {
		t.Fatalf("got %v, want an error that names the cure", err)
	}
}

// slowStorage takes a second to read an object, which is empty.
type slowStorage struct{ Storage }

func (slowStorage) Get(context.Context, string, []byte, int64) ([]byte, error) {
	time.Sleep(time.Second)
	return nil, nil
}

func TestThePiecesThatARunningBackupRemovesAreReadFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var pieces []piece
		for from := range int64(10 * transfers) {
			pieces = append(pieces, piece{Span: record.Span{From: from, To: from + 1}})
		}
		began, waits := time.Now(), make([]time.Duration, len(pieces))
		err := fetchAll(t.Context(), slowStorage{}, pieces, func(int64, int64) {}, func(p piece, _ []byte, err error) error {
			waits[p.From] = time.Since(began)
			return err
		})
		if err != nil || waits[0] != time.Second || waits[len(waits)-1] != time.Second || slices.Contains(waits, 0) {
			t.Fatalf("got the error %v, and the pieces after %v; want all, and the first and the last at once", err, waits)
		}
	})
}

func TestATrailReachesBackFarEnoughAndNoFurther(t *testing.T) {
	for _, c := range []struct{ piece, segment, least int }{
		{64 << 10, 1 << 30, trailBytes}, {defaultPieceBytes, 1 << 30, trailBytes}, {1 << 10, 4 << 10, (maxTrail - 1) * 4 << 10},
	} {
		var trail Trail
		data := make([]byte, c.piece)
		for end := c.piece; end < 5*c.least; end += c.piece {
			trail = trail.with(data, int64(end-c.piece), int64(c.segment))
			reach := end - int(trail[0].Offset)
			if reach < min(end, c.least) || reach > 2*c.least || len(trail) > maxTrail {
				t.Fatalf("%+v: at %d, a trail of %d anchors reaches back %d bytes", c, end, len(trail), reach)
			}
		}
	}
}
