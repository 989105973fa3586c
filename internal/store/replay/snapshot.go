package replay

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/gob"
	"hash/crc32"

	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/checkpoint"
	"github.com/silo/silo/internal/vfs"
)

// A snapshot is a header, the machine's state in gob encoding, and a CRC-32 of both. It
// only saves time. One that is damaged, of another version or of another log is ignored.
type header struct {
	Version uint32
	Use     checkpoint.Use
	// Tip is the end of what the machine had seen. Its CRC ties the snapshot to one log.
	Tip checkpoint.Tip
}

const (
	snapshotVersion  = 1
	maxSnapshotBytes = 1 << 30
	// A snapshot is saved once the log has grown by minGrowth, or by a quarter of a smaller
	// segment, and by growthFactor times the size of the last snapshot.
	minGrowth, growthFactor = 1 << 20, 4
)

type snapshot struct {
	header
	state bytes.Buffer
	err   error
}

func pathOf(dir checkpoint.Dir, service record.Service) string {
	return dir.Join(checkpoint.SiloDir, service.String()+".snapshot")
}

// Snapshots holds the contents of each service's snapshot, until it is loaded.
type Snapshots [record.ServiceCount][]byte

// ReadSnapshots reads the snapshots that there are. One that can't be read counts as missing.
func ReadSnapshots(dir checkpoint.Dir) (all Snapshots) {
	for _, service := range []record.Service{record.Timers, record.Leases} {
		if data, err := vfs.ReadFile(dir.FS, pathOf(dir, service), maxSnapshotBytes); err == nil {
			all[service] = data
		}
	}
	return all
}

// load reports whether it has filled the machine from a snapshot.
func (f *Follower) load(use checkpoint.Use) bool {
	data := f.store.Snapshots[f.service]
	f.store.Snapshots[f.service] = nil
	end := len(data) - crc32.Size
	if end < 0 || crc32.ChecksumIEEE(data[:end]) != binary.BigEndian.Uint32(data[end:]) {
		return false
	}
	var h header
	n, err := binary.Decode(data[:end], binary.BigEndian, &h)
	if err != nil || h.Version != snapshotVersion || h.Use != use {
		return false
	}
	// This also refuses one that is older than the log's start, and so may have missed records.
	if crc, err := f.crcOfLast(h.Tip); err != nil || crc != h.Tip.CRC {
		return false
	}
	state := f.machine.Reset()
	if gob.NewDecoder(bytes.NewReader(data[n:end])).Decode(state) != nil {
		return false
	}
	f.state, f.seen = state, h.Tip
	f.savedAt.Store(h.Tip.End)
	f.savedBytes.Store(int64(len(data)))
	return true
}

// crcOfLast returns the CRC of the record before a tip.
func (f *Follower) crcOfLast(tip checkpoint.Tip) (uint32, error) {
	reader := f.store.Log.Reader()
	defer reader.Release()
	last, err := reader.Read(tip.Last, 0)
	return record.CRC(last), err
}

// Save saves a snapshot if enough has been appended since the last one. Calls must not
// overlap each other or Close.
func (f *Follower) Save(ctx context.Context) error {
	if !f.Used() {
		return nil
	}
	if err := f.Lock(ctx); err != nil {
		return err
	}
	var s *snapshot
	if f.store.Log.End()-f.savedAt.Load() >= max(min(minGrowth, f.store.Log.Segments.Size/4), growthFactor*f.savedBytes.Load()) {
		s = f.encode()
	}
	f.Unlock()
	return f.write(ctx, s)
}

// encode returns nil if the last snapshot is up to date. The caller holds the lock.
func (f *Follower) encode() *snapshot {
	s := &snapshot{header: header{Version: snapshotVersion, Use: f.store.State().Uses[f.service], Tip: f.seen}}
	s.Use.Generation = f.generation // a replica may have begun the next one just now
	if f.owned {
		s.Tip = f.store.Dispatcher.Tip()
	}
	if s.Tip.End <= f.savedAt.Load() || s.Tip.Last < f.store.Log.Start() {
		return nil
	}
	s.err = gob.NewEncoder(&s.state).Encode(f.state)
	return s
}

func (f *Follower) write(ctx context.Context, s *snapshot) (err error) {
	if s == nil {
		return nil
	} else if s.err != nil {
		return s.err
	}
	// A snapshot that a crash left ahead of the log would be of no use.
	if err := f.store.Dispatcher.Flush(ctx); err != nil {
		return err
	}
	if s.Tip.CRC, err = f.crcOfLast(s.Tip); err != nil {
		return err
	}
	data, err := binary.Append(nil, binary.BigEndian, s.header)
	if err != nil {
		return err
	}
	data = append(data, s.state.Bytes()...)
	data = binary.BigEndian.AppendUint32(data, crc32.ChecksumIEEE(data))
	// The directory is not synced: if a power cut undoes the rename, the last snapshot serves.
	if err := vfs.Install(f.store.Dir.FS, pathOf(f.store.Dir, f.service), func(file vfs.File) error {
		_, err := file.WriteAt(data, 0)
		return err
	}); err != nil {
		return err
	}
	f.savedAt.Store(s.Tip.End)
	f.savedBytes.Store(int64(len(data)))
	return nil
}
