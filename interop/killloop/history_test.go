package killloop

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
)

// message is one request to send. A producer's resend is another message with the same
// message id, because the broker may have stored both.
type message struct {
	serial int    // its index in the history, which is also in its body
	group  string // its message group, if any
	// notBefore is when a delayed message is due, or when a transaction was decided.
	notBefore time.Time
	// withheld marks a transaction that is rolled back, or not yet decided.
	withheld bool
	// acknowledged means that the send succeeded. Otherwise the broker may or may not have it.
	acknowledged bool
}

// delivery is one message in the response to a receive.
type delivery struct {
	serial          int
	asked, answered time.Time // the start and the end of the receive
	// ackSent is when the consumer first sent an ack, unless that was refused for certain.
	ackSent time.Time
	// acked is when the consumer learnt that an ack had succeeded.
	acked time.Time
}

// history is what the clients did and were told. A time is taken before its request is
// sent, or after its response has come, so the checks hold however slow the test is.
type history struct {
	mu         sync.Mutex
	messages   []*message
	deliveries map[string][]*delivery // by consumer group
}

func (h *history) update(change func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	change()
}

func (h *history) add(m *message) {
	h.update(func() {
		m.serial = len(h.messages)
		h.messages = append(h.messages, m)
	})
}

// byMessage returns a consumer group's deliveries of each message.
func (h *history) byMessage(group string) [][]*delivery {
	all := make([][]*delivery, len(h.messages))
	for _, d := range h.deliveries[group] {
		all[d.serial] = append(all[d.serial], d)
	}
	return all
}

// check returns each broken promise to a consumer group that has nothing left to receive.
func (h *history) check(group string, ordered bool) (broken []string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	deliveries := h.byMessage(group)
	previous := map[string]*message{} // by message group, the last message that the broker is known to have had
	for _, m := range h.messages {
		own := deliveries[m.serial]
		faults := checkMessage(m, own)
		if ordered && m.group != "" && (m.acknowledged || len(own) > 0) {
			if before := previous[m.group]; before != nil && overtakes(own, deliveries[before.serial]) {
				faults = append(faults, fmt.Sprintf("overtook message %d of its message group (%s)", before.serial, describe(deliveries[before.serial])))
			}
			previous[m.group] = m
		}
		for _, fault := range faults {
			broken = append(broken, fmt.Sprintf("message %d %s: %s", m.serial, fault, describe(own)))
		}
	}
	return broken
}

func checkMessage(m *message, deliveries []*delivery) (faults []string) {
	some := func(is func(*delivery) bool) bool { return slices.ContainsFunc(deliveries, is) }
	switch {
	case m.withheld && len(deliveries) > 0:
		faults = append(faults, "was delivered, but never committed")
	case !m.withheld && m.acknowledged && len(deliveries) == 0:
		faults = append(faults, "was never delivered")
	case len(deliveries) > 0 && !some(func(d *delivery) bool { return !d.ackSent.IsZero() }):
		faults = append(faults, "stopped coming without an ack")
	}
	if some(func(d *delivery) bool { return d.answered.Before(m.notBefore) }) {
		faults = append(faults, "was delivered early")
	}
	for _, first := range deliveries {
		if !first.acked.IsZero() && some(func(d *delivery) bool { return d.asked.After(first.acked) }) {
			return append(faults, "came again after its ack")
		}
	}
	return faults
}

// overtakes reports whether a message came before its predecessor's ack was sent, or the
// predecessor came again after it.
func overtakes(deliveries, predecessor []*delivery) bool {
	return slices.ContainsFunc(deliveries, func(d *delivery) bool {
		released := slices.ContainsFunc(predecessor, func(p *delivery) bool { return !p.ackSent.IsZero() && !p.ackSent.After(d.answered) })
		return !released || slices.ContainsFunc(predecessor, func(p *delivery) bool { return p.asked.After(d.answered) })
	})
}

func describe(deliveries []*delivery) string {
	clock := func(t time.Time) string {
		if t.IsZero() {
			return "never"
		}
		return t.Format("15:04:05.000000")
	}
	var parts []string
	for _, d := range deliveries {
		parts = append(parts, fmt.Sprintf("asked for at %s, received at %s, ack sent %s, ack confirmed %s",
			clock(d.asked), clock(d.answered), clock(d.ackSent), clock(d.acked)))
	}
	return "[" + strings.Join(parts, "; ") + "]"
}

// counts returns how many sends have succeeded, and the fewest acks that a consumer group has had confirmed.
func (h *history) counts() (sends, acks int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	var perGroup []int
	for _, deliveries := range h.deliveries {
		perGroup = append(perGroup, count(deliveries, func(d *delivery) bool { return !d.acked.IsZero() }))
	}
	return count(h.messages, func(m *message) bool { return m.acknowledged }), slices.Min(perGroup)
}

func count[T any](all []T, is func(T) bool) (n int) {
	for _, each := range all {
		if is(each) {
			n++
		}
	}
	return n
}
