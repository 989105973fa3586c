package controller

import (
	"io"
	"strings"
	"testing"

	"github.com/hashicorp/raft"

	"github.com/silo/silo/internal/fault"
	st "github.com/silo/silo/internal/test/storetest"
)

// A log and a snapshot of the first release. Never change them: directories hold the like.
const (
	firstLog = `{"version":1,"term":2,"group":"a","claimId":{"cluster":"c","id":1,"code":"h:1;5"}}
{"version":1,"term":2,"group":"a","claimId":{"cluster":"c","id":2,"code":"h:2;5"}}
{"version":1,"term":2,"group":"a","claimId":{"cluster":"c","id":3,"code":"h:3;5"}}
{"version":1,"term":2,"group":"a","elect":{"id":1,"seen":{"masterEpoch":0,"alive":[1],"unsure":[2,3]}}}
{"version":1,"term":2,"group":"a","updateBroker":{"id":2,"address":"i:2","timeoutMillis":3000}}
{"version":1,"term":2,"group":"a","alterSet":{"master":1,"masterEpoch":1,"setEpoch":1,"inSync":[1,2],"seen":{"masterEpoch":1,"alive":[1,2]}}}
{"version":1,"term":2,"group":"a","elect":{"id":2,"designated":true,"seen":{"masterEpoch":1,"alive":[1,2]}}}
{"version":1,"term":2,"group":"a","forget":{"ids":[3],"evenAlive":true,"seen":{"masterEpoch":2,"alive":[3]}}}
{"version":1,"term":2,"settings":{"electUnclean":true}}`
	firstSnapshot = `{"version":1,"settings":{"electUnclean":true},"groups":{"a":{"cluster":"c","name":"a","brokers":{"1":{"address":"h:1","claim":"h:1;5"},` +
		`"2":{"address":"i:2","claim":"h:2;5","timeoutMillis":3000}},"nextId":4,"master":2,"masterEpoch":2,"inSync":[2],"setEpoch":3}}}`
)

func applyText(m *machine, term uint64, text string) error {
	return m.Apply(&raft.Log{Index: 1, Term: term, Data: []byte(text)}).(outcome).err
}

func TestTheFirstFormatIsRead(t *testing.T) {
	replayed, restored := newMachine(nil), newMachine(nil)
	for line := range strings.Lines(firstLog) {
		st.Must(t, applyText(replayed, 2, line))
	}
	st.Must(t, restored.Restore(io.NopCloser(strings.NewReader(firstSnapshot))))
	st.WantEqual(t, "the state", replayed.state, restored.state)
}

func TestACommandOfAnotherTermChangesNothing(t *testing.T) {
	m := newMachine(nil)
	st.WantError(t, applyText(m, 3, `{"version":1,"term":2,"settings":{"electUnclean":true}}`), ErrNotLeader)
	st.WantEqual(t, "the state", m.state, newState())
}

func TestALaterFormatStopsTheMachine(t *testing.T) {
	var failure error
	m := newMachine(func(err error) { failure = err })
	st.WantError(t, applyText(m, 2, `{"version":2,"term":2}`), ErrNotLeader)
	st.WantError(t, failure, fault.ErrUnsupported, "version 2", "later release")
	st.WantError(t, applyText(m, 2, `{"version":1,"term":2,"settings":{"electUnclean":true}}`), ErrNotLeader)
	st.WantEqual(t, "the state", m.state, newState())
	_, err := m.Snapshot()
	st.WantError(t, err, fault.ErrUnsupported)
	st.WantError(t, newMachine(func(error) {}).Restore(io.NopCloser(strings.NewReader(`{"version":2}`))), fault.ErrUnsupported)
}
