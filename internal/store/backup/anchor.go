package backup

import "slices"

// Anchor describes bytes of the source's log, in one segment. A generation's is its last record,
// with the blank after it if that was copied too.
type Anchor struct {
	Offset int64  `json:"offset"`
	Size   int    `json:"size"` // 0 if there is no record
	CRC    uint32 `json:"crc"`
}

func anchorOf(data []byte, offset int64) Anchor {
	return Anchor{Offset: offset, Size: len(data), CRC: sum(0, data)}
}

func (a Anchor) with(data []byte) Anchor {
	return Anchor{Offset: a.Offset, Size: a.Size + len(data), CRC: sum(a.CRC, data)}
}

// A Trail describes the source's bytes since its store time last moved, oldest first.
//
// A record holds its own offset and its store time, so as a rule no other history has it. But the
// store time stands still after the clock was set back. A source that is cut then can write other
// records, and after them an old one byte for byte, as when a timer fires again.
type Trail []Anchor

// A trail is read in every round, and the store time may stand still for long. So a trail reaches
// back only trailBytes, or maxTrail segments.
const (
	trailBytes = 8 << 20
	maxTrail   = 32
)

// with returns the trail after further bytes.
func (t Trail) with(data []byte, offset, segmentBytes int64) Trail {
	if n := len(t) - 1; n >= 0 && t[n].Offset+int64(t[n].Size) == offset && offset%segmentBytes > 0 && t[n].Size < trailBytes/4 {
		return append(slices.Clip(t[:n]), t[n].with(data)).trimmed()
	}
	return append(slices.Clip(t), anchorOf(data, offset)).trimmed()
}

func (t Trail) trimmed() Trail {
	var size int
	for i, a := range slices.Backward(t) {
		if size += a.Size; size >= trailBytes || len(t)-i == maxTrail {
			return t[i:]
		}
	}
	return t
}

func (r *run) sourceHas(a Anchor) (bool, error) {
	data := make([]byte, a.Size)
	err := r.source.ReadAt(data, a.Offset)
	return anchorOf(data, a.Offset) == a, err
}

// sourceEndsLike reports whether the source has a generation's anchor, and what it has not expired of the trail.
func (r *run) sourceEndsLike(g Generation) (bool, error) {
	for _, a := range g.Trail {
		if a.Offset < r.source.Start() {
			continue
		}
		if has, err := r.sourceHas(a); err != nil || !has {
			return false, err
		}
	}
	return r.sourceHas(g.Anchor)
}
