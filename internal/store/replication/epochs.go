package replication

import (
	"errors"
	"io"

	"github.com/silo/silo/internal/store/epoch"
)

// Under a controller, every frame starts with its kind, and a handshake comes first:
//
//	replica to master:  1 (4) | from last file (2) | async learner (2) | broker id (8)
//	master to replica:  1 (4) | length (4) | log end (8) | epoch (4) | (epoch (4) | start (8))...
//	replica to master:  2 (4) | offset (8)
//	master to replica:  2 (4) | length (4) | offset (8) | epoch (4) | its start (8) | confirm offset (8) | bytes
//
// A replica's first offset is where to start, and 0 means the master's first segment.

const (
	kindHandshake = 1
	kindTransfer  = 2

	epochHeadBytes = 36
	epochBytes     = 12
)

// Candidate is how a replica introduces itself to a master under a controller.
type Candidate struct {
	ID int64
	// FromLastFile makes an empty replica start at the master's last segment.
	FromLastFile bool
	// Learner keeps the replica out of the in-sync set.
	Learner bool
}

type replicaHandshake struct {
	Kind                  int32
	FromLastFile, Learner int16
	ID                    int64
}

type masterHandshake struct {
	Kind, Length int32
	End          int64
	Epoch        int32
}

type epochHead struct {
	Kind, Length     int32
	Offset           int64
	Epoch            int32
	Start, Confirmed int64
}

func flag(set bool) int16 {
	if set {
		return 1
	}
	return 0
}

var errNoEpochs = errors.New("it does not speak the replication protocol of controller mode; set enableControllerMode=true on every broker of the group")

func appendEpochs(p []byte, list epoch.List) []byte {
	for _, e := range list {
		p = be.AppendUint64(be.AppendUint32(p, uint32(e.Number)), uint64(e.Start))
	}
	return p
}

func readEpochs(in io.Reader, length int32) (list epoch.List, err error) {
	if length < 0 || length > epochBytes*epoch.MaxKept || length%epochBytes != 0 {
		return nil, errNoEpochs
	}
	p := make([]byte, length)
	if _, err := io.ReadFull(in, p); err != nil {
		return nil, err
	}
	for ; len(p) > 0; p = p[epochBytes:] {
		list = append(list, epoch.Epoch{Number: int(be.Uint32(p)), Start: int64(be.Uint64(p[4:]))})
	}
	if len(list) == 0 || !list.Valid() {
		return nil, errors.New("it sends no valid list of epochs; check its epochFileCheckpoint")
	}
	return list, nil
}
