package wire

import (
	"time"

	"github.com/silo/silo/internal/notify"
)

// deadline is a socket's deadline for one direction. Moving it for every frame would
// cost more than parsing the frame, so it stays while it is nearly right.
type deadline struct{ at time.Time }

// extend makes the deadline end after timeout, and at most notify.Slack(timeout) later.
func (d *deadline) extend(timeout time.Duration, set func(time.Time) error) error {
	if late := time.Until(d.at) - timeout; late >= 0 && late <= notify.Slack(timeout) {
		return nil
	}
	d.at = time.Now().Add(timeout + notify.Slack(timeout))
	return set(d.at)
}
