package record

import (
	"bytes"
	"encoding/binary"
	"strconv"
)

// Service names a service of the store whose records the first release would misread.
type Service int

// The services.
const (
	NoService Service = iota
	Timers
	Leases
	// ServiceCount is the length of an array that is indexed by Service.
	ServiceCount
)

// String returns the name that the service has in records, in silo/state and in file names.
func (s Service) String() string { return [...]string{"", "timers", "leases"}[s] }

// ServiceNamed undoes String. It returns NoService for an unknown name.
func ServiceNamed(name string) Service {
	for s := range ServiceCount {
		if s.String() == name {
			return s
		}
	}
	return NoService
}

const controlTopic = "SILO_CONTROL"

// Control returns a control record, whose body is a change to the state of a service. It
// has the rollback type, so it is in no queue and RocketMQ skips it.
func Control(s Service, body []byte, now int64) *Draft {
	return &Draft{
		Queue: Queue{Topic: controlTopic}, SysFlag: TransactionRollback, BornTime: now, Body: body,
		Properties: Properties{}.Add(propertyService, s.String()),
	}
}

// EpochMarker returns the record with which a master begins its epoch. It is a control record of no service.
func EpochMarker(epoch int, now int64) *Draft {
	return &Draft{Queue: Queue{Topic: controlTopic}, SysFlag: TransactionRollback, BornTime: now, Body: []byte("epoch " + strconv.Itoa(epoch))}
}

// Controls returns the service whose control record this is, or NoService.
func (r Record) Controls() Service {
	if r.Indexed() || string(r.Topic()) != controlTopic {
		return NoService
	}
	return ServiceNamed(string(r.sealedHidden(propertyService)))
}

// Needs reports whether the record would be misread without a service. It may need both.
func (r Record) Needs(s Service) bool {
	timer := r.Queued() && r.In(TimerQueue)
	switch s {
	case Timers:
		return timer || r.Controls() == s
	case Leases:
		// A retry whose timer has fired or rolled settles nothing.
		retry := (timer || bytes.HasPrefix(r.Topic(), []byte(RetryPrefix))) && r.Properties().Get(PropertyMoved) != nil && r.Sealed()
		return retry || r.Controls() == s || r.sealedHidden(propertySettles) != nil
	}
	return false
}

// sealedHidden is hidden for a record whose whole-record CRC has not been checked.
func (r Record) sealedHidden(name string) []byte {
	if value := r.hidden(name); value != nil && r.Sealed() {
		return value
	}
	return nil
}

// AddEndsTimer appends the property that names the timer that a record fires, rolls or
// recalls, by its offset in the timer queue. It must be the last property.
func (p Properties) AddEndsTimer(offset int64) Properties { return p.AddInt(propertyTimer, offset) }

// EndsTimer returns what AddEndsTimer has recorded.
func (r Record) EndsTimer() (offset int64, found bool) {
	return parseInt(r.sealedHidden(propertyTimer))
}

// EndedTimers yields the offset that EndsTimer returns, or those in a control record of the timers.
func (r Record) EndedTimers(yield func(offset int64) bool) {
	if r.Controls() == Timers {
		body := r.Body()
		for offset, n := binary.Varint(body); n > 0 && yield(offset); offset, n = binary.Varint(body) {
			body = body[n:]
		}
	} else if offset, found := r.EndsTimer(); found {
		yield(offset)
	}
}

// AddSettles appends the property that names the leased message that a retry or a dead
// letter replaces. It must be the last property.
func (p Properties) AddSettles(queue int, offset int64) Properties {
	return p.AddPlace(propertySettles, queue, offset)
}

// Settles returns what AddSettles has recorded.
func (r Record) Settles() (queue int, offset int64, found bool) {
	return ParsePlace(r.sealedHidden(propertySettles))
}

// AddPlace appends a property whose value is a queue's id and an offset.
func (p Properties) AddPlace(name string, queue int, offset int64) Properties {
	return p.Add(name, strconv.Itoa(queue)+":"+strconv.FormatInt(offset, 10))
}

// ParsePlace reads a value that AddPlace has written.
func ParsePlace(value []byte) (queue int, offset int64, found bool) {
	first, second, _ := bytes.Cut(value, []byte{':'})
	id, hasQueue := parseInt(first)
	offset, hasOffset := parseInt(second)
	return int(id), offset, hasQueue && hasOffset
}
