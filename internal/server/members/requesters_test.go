package members

import (
	"strconv"
	"testing"
)

func TestASessionHasFewIDsAndLeavesNothingBehind(t *testing.T) {
	var r Requesters
	session := &struct{ Requester }{}
	for i := range 100 {
		r.Register(Member{Session: session, ClientID: strconv.Itoa(i / 2)})
	}
	if found, err := r.Find("49"); found != session || len(r.byID) != maxSessionIDs || len(r.byID["49"]) != 1 {
		t.Errorf("got %v and %v, of %v", found, err, r.byID)
	}
	r.Forget(session)
	if len(r.ids)+len(r.byID) > 0 {
		t.Errorf("%v and %v are left", r.ids, r.byID)
	}
}
