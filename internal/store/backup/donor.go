package backup

import (
	"context"
	"path"
	"slices"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/jsonfile"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/checkpoint"
	"github.com/silo/silo/internal/store/recovery"
	"github.com/silo/silo/internal/vfs"
)

// OpenSource returns a backup as the source of a repair. A Directory may also be a store's.
func OpenSource(ctx context.Context, storage Storage) (*recovery.Source, error) {
	if dir, local := storage.(Directory); local {
		entries, err := vfs.List(dir.FS, dir.Path)
		if err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(entries, func(e vfs.Entry) bool { return e.Name == manifestName || e.Name == spareName || e.Name == LockName }) {
			return recovery.OpenSource(checkpoint.Dir{FS: dir.FS, Path: dir.Path})
		}
	}
	b, err := Open(ctx, storage)
	if err != nil {
		return nil, err
	}
	pieces, err := listPieces(ctx, storage)
	if err != nil {
		return nil, err
	}
	source, cache := &recovery.Source{Name: storage.String()}, &Log{storage: storage}
	for _, g := range slices.Backward(b.Generations()) {
		source.Donors = append(source.Donors, &donor{Generation: g, chain: chainOf(g, pieces), cache: cache, bad: map[piece]bool{}})
	}
	if len(source.Donors) == 0 {
		return nil, fault.New(fault.ErrNotFound, "the backup at %s is still empty; name another backup, or a replica's directory", storage)
	}
	return source, nil
}

// A donor is one generation. It lacks what is missing or damaged in the backup, and serves the rest.
type donor struct {
	Generation
	chain chain
	cache *Log // only fetches pieces; all generations share it, so that one piece is in memory
	bad   map[piece]bool
}

func (d *donor) Log() (record.Span, int64) {
	return record.Span{From: d.Start, To: d.End}, d.SegmentBytes
}

func (d *donor) ReadAt(ctx context.Context, p []byte, offset int64) error {
	clear(p)
	for _, next := range d.chain.pieces[d.chain.find(offset):] {
		if next.From >= offset+int64(len(p)) {
			break
		} else if d.bad[next] {
			continue
		}
		data, err := d.cache.fetch(ctx, next)
		if isDamage(err) {
			d.bad[next] = true
			continue
		} else if err != nil {
			return err
		}
		from := max(offset, next.From)
		copy(p[from-offset:], data[min(from-next.From, int64(len(data))):])
	}
	return nil
}

func (d *donor) Config(ctx context.Context, name string, usable func(int64) (bool, error)) (*jsonfile.Object, error) {
	all, err := listBundles(ctx, d.cache.storage)
	if err != nil {
		return nil, err
	}
	for _, ref := range slices.Backward(bundlesOf(d.Generation, all)) {
		if ok, err := usable(ref.end); err != nil {
			return nil, err
		} else if !ok {
			continue
		}
		found, err := ref.fetch(ctx, d.cache.storage)
		if isDamage(err) {
			continue
		} else if err != nil {
			return nil, err
		}
		if document := jsonfile.Valid(name, found.files[path.Join(checkpoint.ConfigDir, name)]); document != nil {
			return document, nil
		}
	}
	return nil, nil
}
