// Package checkpoint manages the small files that record how far a store's other files can
// be trusted: lock, abort, RocketMQ's checkpoint and silo/state.
package checkpoint

import (
	"encoding/binary"
	"errors"
	"path/filepath"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/vfs"
)

// Names of files and directories, relative to a store's directory.
const (
	LogDir        = "commitlog"
	QueueDir      = "consumequeue"
	IndexDir      = "index"
	ConfigDir     = "config"
	SiloDir       = "silo"
	QuarantineDir = "silo/quarantine"
	SpareSegment  = "silo/next-segment"
	StateFile     = "silo/state"
	ballastFile   = "silo/ballast"
	LockFile      = "lock"
	AbortFile     = "abort"
	TimesFile     = "checkpoint"
	EpochFile     = "epochFileCheckpoint"
	IdentityFile  = "brokerIdentity"
	SettingsFile  = "silo/settings.json"
	// RestoringFile marks a directory whose restore has not finished.
	RestoringFile = "restore-unfinished"
)

// Dir is a store's directory.
type Dir struct {
	FS   vfs.FS
	Path string
}

// Join returns the path of something in the directory.
func (d Dir) Join(names ...string) string { return filepath.Join(d.Path, filepath.Join(names...)) }

// The contents of the lock file show which program opened the store last.
const (
	signSilo     = "silo"
	signRocketMQ = "lock"
)

// Lock excludes other writers, including Java brokers.
type Lock struct {
	file vfs.File
}

// Lock takes the directory's lock. It writes nothing into the file.
func (d Dir) Lock() (*Lock, error) {
	file, err := d.FS.Open(d.Join(LockFile), vfs.Create)
	if err != nil {
		return nil, err
	}
	taken, err := file.TryLock()
	if err == nil && !taken {
		err = fault.New(fault.ErrLocked, "%s is locked by a running broker or another Silo; stop that process first, or open the store read-only", d.Path)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &Lock{file: file}, nil
}

// Sign marks the lock file as Silo's, which declares that silo/state is up to date. The
// state must already be durable. RocketMQ overwrites the signature when it starts.
func (l *Lock) Sign() error {
	if _, err := l.file.WriteAt([]byte(signSilo), 0); err != nil {
		return err
	}
	return l.file.Sync()
}

// SignForRocketMQ writes the lock file of a new directory as RocketMQ does, so that the next
// recovery is a takeover.
func (d Dir) SignForRocketMQ() error {
	return vfs.Replace(d.FS, d.Join(LockFile), []byte(signRocketMQ))
}

// SignForSilo is like SignForRocketMQ, but the next recovery trusts the state file.
func (d Dir) SignForSilo() error { return vfs.Replace(d.FS, d.Join(LockFile), []byte(signSilo)) }

// Release releases the lock.
func (l *Lock) Release() error { return l.file.Close() }

// Holder describes the lock file.
type Holder struct {
	Silo, RocketMQ bool // which program signed it last, if any
	Running        bool // the lock is held, perhaps by the caller
}

// Holder reads the lock file.
func (d Dir) Holder() (holder Holder, err error) {
	err = vfs.With(d.FS, d.Join(LockFile), vfs.ReadOnly, func(file vfs.File) (err error) {
		var sign [len(signSilo)]byte
		if err := vfs.ReadPadded(file, sign[:], 0); err != nil {
			return err
		}
		holder.Silo, holder.RocketMQ = string(sign[:]) == signSilo, string(sign[:]) == signRocketMQ
		holder.Running, err = file.Locked()
		return err
	})
	return holder, vfs.IgnoreMissing(err)
}

// CreateAbort durably creates the abort file, which tells RocketMQ that the store was not
// closed. It also creates the checkpoint file, because WriteTimes does not sync the
// directory.
func (d Dir) CreateAbort() error {
	for _, name := range []string{AbortFile, TimesFile} {
		if err := vfs.With(d.FS, d.Join(name), vfs.Create, func(vfs.File) error { return nil }); err != nil {
			return err
		}
	}
	return d.FS.SyncDir(d.Path)
}

// RemoveAbort undoes CreateAbort.
func (d Dir) RemoveAbort() error {
	if err := vfs.Remove(d.FS, d.Join(AbortFile)); err != nil {
		return err
	}
	return d.FS.SyncDir(d.Path)
}

// Times is RocketMQ's checkpoint file.
type Times struct {
	Log, Queues int64 // the store times up to which the log and the queues are synced
	Index       int64 // the end time of the newest full index file
	_           int64
	Confirmed   int64 // 5.x: the log offset that consumers may see
	LastQueued  int64 // 5.5: the log offset of the newest record whose entry is synced
}

// timesPage is Times padded with zeros to the file's length of 4096 bytes.
type timesPage struct {
	Times
	_ [4096 - 6*8]byte
}

// Times reads RocketMQ's checkpoint file.
func (d Dir) Times() (times Times, err error) {
	err = d.ReadFields(TimesFile, &times)
	return times, err
}

// WriteTimes updates the checkpoint file to match state, which must be durable.
func (d Dir) WriteTimes(state State) error {
	times := Times{
		Log: state.Mark.Time, Queues: state.Derived.Time,
		Confirmed: state.Mark.End, LastQueued: max(state.Derived.Last, 0),
	}
	if state.Controlled {
		times.Confirmed = state.Confirmed
	}
	for _, file := range state.Index {
		if int(file.Count) >= state.Sizes.Index.Entries {
			times.Index = file.EndTime
		}
	}
	return d.WriteFields(TimesFile, vfs.Create, timesPage{Times: times})
}

// ReadFields decodes the start of a file into a struct of big-endian fields. A missing
// file, or the missing part of a short one, reads as zeros.
func (d Dir) ReadFields(name string, fields any) error {
	data := make([]byte, binary.Size(fields))
	if err := vfs.ReadAt(d.FS, d.Join(name), data, 0); err != nil && !vfs.Missing(err) {
		return err
	}
	_, err := binary.Decode(data, binary.BigEndian, fields)
	return err
}

// WriteFields overwrites the start of a file with a struct of big-endian fields, and
// syncs it. Writing in place is safe only because the fields share one sector.
func (d Dir) WriteFields(name string, mode vfs.Mode, fields any) error {
	data, err := binary.Append(nil, binary.BigEndian, fields)
	if err != nil {
		return err
	}
	return vfs.With(d.FS, d.Join(name), mode, func(file vfs.File) error {
		if _, err := file.WriteAt(data, 0); err != nil {
			return err
		}
		return file.Sync()
	})
}
