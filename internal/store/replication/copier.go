package replication

import (
	"bufio"
	"bytes"
	"context"
	"fmt"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/writer"
)

// copier assembles the bytes of one connection, which may be split anywhere, into
// records, and appends them to the log.
type copier struct {
	*Replica
	batch *writer.Batch
	// beforeCopy is set under a controller, and is called with the offset of each record to be appended.
	beforeCopy func(offset int64) error
	// cut, if set, ends the session once the comparison has succeeded.
	cut *CutError

	received         int64  // the offset of the next byte to arrive
	done             int64  // the end of the last record that has been compared or appended
	toCompare        []byte // the part of the replica's last record that is still to be compared
	blankEnd         int64  // bytes before this offset belong to a blank
	partial          []byte // the start of an incomplete record
	firstByteMissing bool   // the log's first byte was not sent, and must be inferred
}

// findStart decides which offset to request. A replica that has records requests its
// last record again: if the master's copy differs, the logs have diverged.
func (c *copier) findStart(ctx context.Context) error {
	if c.Dispatcher.Empty() {
		return c.begin(ctx)
	}
	// RocketMQ 4 treats even the first offset as a confirmation.
	if err := c.waitDurable(ctx); err != nil {
		return err
	}
	tip := c.Dispatcher.Tip()
	c.received = tip.End
	if tip.Last >= c.Log.Start() {
		reader := c.Log.Reader()
		defer reader.Release()
		last, err := reader.Read(tip.Last, 0)
		if err != nil {
			return c.Log.AsDamage(err, tip.Last, "the log's writer")
		}
		c.received = requestOffset(tip.Last)
		c.toCompare = last[c.received-tip.Last:]
	}
	c.done = c.received
	return nil
}

func (c *copier) begin(ctx context.Context) error {
	last, err := c.lastSegment(ctx)
	if err != nil {
		return err
	}
	start, err := c.oldestSegment(ctx, last)
	if err != nil {
		return err
	} else if start%c.Log.Segments.Size != 0 {
		return c.sizeMismatch(start)
	}
	c.received = max(start, c.Log.Start())
	if err := c.Dispatcher.Begin(c.received); err != nil {
		return err
	}
	c.done = c.received
	if c.received == 0 && last > 0 {
		c.received, c.done, c.partial, c.firstByteMissing = 1, 1, []byte{0}, true
	}
	return nil
}

// readFrame reads and processes the size bytes of a frame.
func (c *copier) readFrame(ctx context.Context, in *bufio.Reader, size int) error {
	for size > 0 {
		if _, err := in.Peek(1); err != nil {
			return err
		}
		p, _ := in.Peek(min(size, in.Buffered()))
		if err := c.feed(ctx, p); err != nil {
			return err
		}
		n, _ := in.Discard(len(p))
		size -= n
	}
	return nil
}

// feed processes the next bytes. It copies them only if a record is split across calls.
func (c *copier) feed(ctx context.Context, p []byte) (err error) {
	for len(p) > 0 && err == nil {
		var n int
		switch {
		case c.toCompare != nil:
			n, err = c.compare(p)
		case c.received < c.blankEnd:
			n = int(min(int64(len(p)), c.blankEnd-c.received))
		default:
			n, err = c.assemble(ctx, p)
		}
		p, c.received = p[n:], c.received+int64(n)
	}
	return err
}

func (c *copier) compare(p []byte) (int, error) {
	n := min(len(p), len(c.toCompare))
	if !bytes.Equal(p[:n], c.toCompare[:n]) {
		return 0, c.diverged(fmt.Sprintf("its last record, at log offset %d, is not the master's", c.Dispatcher.Tip().Last))
	}
	if c.toCompare = c.toCompare[n:]; len(c.toCompare) == 0 {
		c.toCompare, c.done = nil, c.received+int64(n)
		if c.cut != nil {
			return n, permanentError{c.cut}
		}
	}
	return n, nil
}

// assemble consumes the part of p that belongs to the current record or blank, and
// returns its length.
func (c *copier) assemble(ctx context.Context, p []byte) (int, error) {
	offset := c.received - int64(len(c.partial))
	if len(c.partial) == 0 {
		if size, err := c.measure(p, offset); err != nil {
			return 0, err
		} else if size <= len(p) {
			return size, c.finish(ctx, p[:size], offset)
		}
	}
	// More bytes reveal more about the size, so measure again after each step.
	taken := 0
	for {
		size, err := c.measure(c.partial, offset)
		if err != nil {
			return 0, err
		} else if size == len(c.partial) {
			whole := c.partial
			c.partial = c.partial[:0]
			if cap(whole) > 4*frameBytes {
				c.partial = nil
			}
			return taken, c.finish(ctx, whole, offset)
		} else if taken == len(p) {
			return taken, nil
		}
		n := min(size-len(c.partial), len(p)-taken)
		c.partial, taken = append(c.partial, p[taken:taken+n]...), taken+n
	}
}

// measure returns the size of the record or blank marker that starts with head. If head
// is too short to tell, it returns how many bytes are needed.
func (c *copier) measure(head []byte, offset int64) (int, error) {
	if len(head) < record.BlankSize || be.Uint32(head[4:]) == record.MagicBlank {
		return record.BlankSize, nil
	}
	if c.firstByteMissing {
		// The missing byte is the highest byte of the size. Infer it from the body's length.
		if need := int(min(max(be.Uint32(head), record.MinSize), record.MaxHeadSize)); len(head) < need {
			return need, nil
		}
		for _, _, err := record.Extent(head); err != nil && head[0] < 0x7F; _, _, err = record.Extent(head) {
			head[0]++
		}
		c.firstByteMissing = false
	}
	size, left := int64(int32(be.Uint32(head))), c.left(offset)
	if magic := be.Uint32(head[4:]); magic != record.MagicV1 && magic != record.MagicV2 || size < record.MinSize {
		return 0, c.badRecord(offset, record.ErrMagic)
	} else if size+record.BlankSize > left {
		return 0, c.sizeMismatch(offset)
	}
	return int(size), nil
}

func (c *copier) left(offset int64) int64 {
	return c.Log.Segments.Floor(offset) + c.Log.Segments.Size - offset
}

// finish processes a complete record, or the marker of a blank.
func (c *copier) finish(ctx context.Context, data []byte, offset int64) error {
	if len(data) == record.BlankSize {
		// The blank is appended together with the record after it.
		c.blankEnd = offset + c.left(offset)
		if !record.IsBlank(data, c.left(offset)) {
			return c.sizeMismatch(offset)
		} else if offset%c.Log.Segments.Size == 0 {
			return permanentf("the master's segment at log offset %d holds no record; seed this replica with a copy of the master's directory", offset)
		}
		return nil
	}
	r, err := record.Parse(data)
	if err != nil {
		return c.badRecord(offset, err)
	}
	sealed, err := r.Check(offset)
	switch {
	case err != nil:
		return c.badRecord(offset, err)
	case !sealed && r.EndsInNUL(): // at the log's end, it would look like a torn write
		return fmt.Errorf("%w. If that finds nothing, a producer has ended a property in a NUL byte; seed this replica with a copy of that directory", c.badRecord(offset, record.ErrTorn))
	case r.SysFlag()&record.FlagInnerBatch != 0:
		return fault.New(fault.ErrUnsupported, "the record at log offset %d is an inner batch of RocketMQ 5, which Silo does not support; give this master a RocketMQ replica", offset)
	case offset < c.Dispatcher.Writer.Appended():
		return c.diverged(fmt.Sprintf("the master has a record at log offset %d, where this log has none", offset))
	}
	if c.beforeCopy != nil {
		if err := c.beforeCopy(offset); err != nil {
			return err
		}
	}
	if err = c.Dispatcher.Copy(ctx, c.batch, r, sealed); err == nil {
		c.done = offset + int64(len(r))
	}
	return err
}

// badRecord returns an error after which the replica retries: the network may have
// caused it, or the master may get repaired.
func (c *copier) badRecord(offset int64, cause error) error {
	return fmt.Errorf("it sends a bad record at log offset %d (%w), which is not stored; run `silo verify` on the master's directory", offset, cause)
}
