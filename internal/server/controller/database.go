package controller

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"time"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/silo/silo/internal/vfs"
)

const (
	lockTime   = 100 * time.Millisecond
	damageCure = "if it is damaged, empty the controller's directory; it then copies the state from its peers, if it has any"
)

// database is raft's log in bbolt, with a checksum on each entry, which neither of them has.
type database struct {
	*raftboltdb.BoltStore
	path string
	// fail is told of a failed write or a damaged entry. Raft would try again for
	// ever, on a node that looks healthy and that no majority can count on.
	fail func(error)
}

func openDatabase(path string, fail func(error)) (*database, error) {
	d := &database{path: path, fail: fail}
	err := catchDamage(func() (err error) {
		d.BoltStore, err = raftboltdb.New(raftboltdb.Options{Path: path, BoltOptions: &bbolt.Options{Timeout: lockTime}, MsgpackUseNewTimeFormat: true})
		return err
	})
	if errors.Is(err, bolterrors.ErrTimeout) {
		return nil, fmt.Errorf("another controller is running on %s; stop it, or give this one a directory of its own", path)
	} else if err != nil {
		return nil, fmt.Errorf("%s can't be opened (%w); %s", path, err, damageCure)
	}
	return d, nil
}

// catchDamage turns the panics with which bbolt and raft meet damaged files into errors.
func catchDamage(load func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
	}()
	return vfs.Guard(load)
}

func checksum(entry *raft.Log) []byte {
	sum := crc32.ChecksumIEEE(fmt.Appendf(nil, "%d %d %d %s", entry.Index, entry.Term, entry.Type, entry.Data))
	return binary.BigEndian.AppendUint32(nil, sum)
}

func (d *database) StoreLog(entry *raft.Log) error { return d.StoreLogs([]*raft.Log{entry}) }

func (d *database) StoreLogs(entries []*raft.Log) error {
	summed := make([]*raft.Log, len(entries))
	for i, entry := range entries {
		summed[i] = new(*entry)
		summed[i].Extensions = checksum(entry)
	}
	return d.checkWrite(d.BoltStore.StoreLogs(summed))
}

// Set and SetUint64 save the vote and the term. If the term can't be saved, raft panics with the error.
func (d *database) Set(key, value []byte) error { return d.checkWrite(d.BoltStore.Set(key, value)) }

func (d *database) SetUint64(key []byte, value uint64) error {
	return d.checkWrite(d.BoltStore.SetUint64(key, value))
}

func (d *database) checkWrite(err error) error {
	if err != nil {
		err = fmt.Errorf("%s can't be written (%w); free space on its disk or repair that, and start the controller again", d.path, err)
		d.fail(err)
	}
	return err
}

func (d *database) GetLog(index uint64, entry *raft.Log) error {
	err := d.BoltStore.GetLog(index, entry)
	if err == nil && !bytes.Equal(entry.Extensions, checksum(entry)) {
		err = errors.New("its checksum is wrong")
	}
	if err != nil && !errors.Is(err, raft.ErrLogNotFound) {
		d.fail(fmt.Errorf("entry %d of %s can't be read (%w); %s", index, d.path, err, damageCure))
	}
	entry.Extensions = nil
	return err
}
