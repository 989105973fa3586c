package controller

import (
	"errors"
	"fmt"
	"testing"

	"github.com/silo/silo/internal/fault"
	st "github.com/silo/silo/internal/test/storetest"
)

func ids(all ...int64) []int64 { return all }

// roles returns what elections and changes of the set are about.
func roles(g Group) string {
	return fmt.Sprintf("master %d in %d, set %v in %d", g.Master, g.MasterEpoch, g.InSync, g.SetEpoch)
}

func TestRules(t *testing.T) {
	const unchanged = ""
	usual := Group{
		Cluster: "c", Name: "a", NextID: 4, Brokers: map[int64]Broker{1: {Claim: "one"}, 2: {}, 3: {}},
		Master: 1, MasterEpoch: 5, InSync: ids(1, 2), SetEpoch: 7,
	}
	masterless := func(g *Group, _ *Settings) { g.Master = 0 }
	fresh := func(g *Group, _ *Settings) { g.Master, g.MasterEpoch, g.InSync, g.SetEpoch = 0, 0, nil, 0 }
	unclean := func(_ *Group, s *Settings) { s.ElectUnclean = true }
	alive := func(all ...int64) sighting { return sighting{MasterEpoch: 5, Alive: all} }
	unsure := func(id int64, all ...int64) sighting { return sighting{MasterEpoch: 5, Alive: all, Unsure: ids(id)} }
	stale := sighting{MasterEpoch: 4, Alive: ids(2)}
	type change interface{ apply(*state, string) error }
	for name, test := range map[string]struct {
		given   func(*Group, *Settings)
		change  change
		refusal error
		want    string
	}{
		"a live master stays":                     {nil, &elect{ID: 2, Seen: alive(2, 1)}, ErrMasterAlive, unchanged},
		"an unheard master stays":                 {nil, &elect{Seen: unsure(1, 2)}, ErrMasterAlive, unchanged},
		"a member replaces a dead master":         {nil, &elect{ID: 3, Seen: alive(3, 2)}, nil, "master 2 in 6, set [2] in 8"},
		"an old sighting elects nobody":           {nil, &elect{Seen: stale}, ErrMasterEpoch, unchanged},
		"without a candidate the set is kept":     {nil, &elect{Seen: alive(3)}, ErrNoCandidate, "master 0 in 6, set [1 2] in 7"},
		"a master is cleared only once":           {masterless, &elect{Seen: alive(3)}, ErrNoCandidate, unchanged},
		"a former master comes back":              {masterless, &elect{Seen: alive(1)}, nil, "master 1 in 6, set [1] in 8"},
		"an unclean election":                     {unclean, &elect{Seen: alive(3)}, nil, "master 3 in 6, set [3] in 8"},
		"a member wins even if unclean is on":     {unclean, &elect{Seen: alive(3, 2)}, nil, "master 2 in 6, set [2] in 8"},
		"unclean waits for an unheard member":     {unclean, &elect{Seen: unsure(2, 3)}, ErrNoCandidate, "master 0 in 6, set [1 2] in 7"},
		"the first to ask wins":                   {fresh, &elect{ID: 3, Seen: sighting{Alive: ids(1)}}, nil, "master 3 in 1, set [3] in 1"},
		"the first election waits to be asked":    {fresh, &elect{Seen: sighting{Alive: ids(1)}}, ErrNoCandidate, unchanged},
		"a stranger can't be the first":           {fresh, &elect{ID: 9}, ErrUnregistered, unchanged},
		"a designated member":                     {nil, &elect{2, true, alive(1, 2)}, nil, "master 2 in 6, set [2] in 8"},
		"the master is designated":                {nil, &elect{1, true, alive(1, 2)}, ErrMasterAlive, unchanged},
		"a designated outsider":                   {nil, &elect{3, true, alive(1, 3)}, ErrNoCandidate, unchanged},
		"a designated outsider, if unclean is on": {unclean, &elect{3, true, alive(1, 3)}, nil, "master 3 in 6, set [3] in 8"},
		"a designated dead member":                {nil, &elect{2, true, alive()}, ErrNoCandidate, unchanged},

		"the set grows":             {nil, &alterSet{1, 5, 7, ids(1, 2, 3), unsure(2, 1, 3)}, nil, "master 1 in 5, set [1 2 3] in 8"},
		"the set shrinks":           {nil, &alterSet{1, 5, 7, ids(1), alive(1)}, nil, "master 1 in 5, set [1] in 8"},
		"the same set":              {nil, &alterSet{1, 5, 7, ids(1, 2), alive(1, 2)}, ErrBadSet, unchanged},
		"a replica asks":            {nil, &alterSet{2, 5, 7, ids(2), alive(1, 2)}, ErrNotMaster, unchanged},
		"nobody asks":               {masterless, &alterSet{0, 5, 7, ids(2), alive(2)}, ErrNotMaster, unchanged},
		"an old master epoch":       {nil, &alterSet{1, 4, 7, ids(1), alive(1)}, ErrMasterEpoch, unchanged},
		"an old set epoch":          {nil, &alterSet{1, 5, 6, ids(1), alive(1)}, ErrSetEpoch, unchanged},
		"an unknown member":         {nil, &alterSet{1, 5, 7, ids(1, 9), alive(1, 9)}, ErrUnknownMember, unchanged},
		"an unheard broker joins":   {nil, &alterSet{1, 5, 7, ids(1, 3), unsure(3, 1)}, ErrDeadMember, unchanged},
		"a dead master shrinks it":  {nil, &alterSet{1, 5, 7, ids(1), alive(2)}, ErrDeadMember, unchanged},
		"the master is left out":    {nil, &alterSet{1, 5, 7, ids(2), alive(1, 2)}, ErrBadSet, unchanged},
		"a claim is repeated":       {nil, &claimID{"c", 1, "one"}, nil, unchanged},
		"another's id is claimed":   {nil, &claimID{"c", 1, "two"}, ErrIDTaken, unchanged},
		"the id 0 is claimed":       {nil, &claimID{"c", 0, "two"}, ErrIDTaken, unchanged},
		"another cluster claims":    {nil, &claimID{"d", 4, "two"}, fault.ErrInvalid, unchanged},
		"a stranger has an address": {nil, &updateBroker{ID: 9, Address: "h:1"}, ErrUnregistered, unchanged},

		"a dead member is forgotten":   {nil, &forget{ids(2), false, alive(1)}, nil, "master 1 in 5, set [1] in 8"},
		"a live one is not":            {nil, &forget{ids(2), false, alive(2)}, ErrNotForgotten, unchanged},
		"nor an unheard one":           {nil, &forget{nil, false, unsure(3)}, ErrNotForgotten, unchanged},
		"nor one that was just chosen": {nil, &forget{ids(1), false, stale}, ErrNotForgotten, unchanged},
		"a live replica is, by force":  {nil, &forget{ids(2), true, alive(1, 2)}, nil, "master 1 in 5, set [1] in 8"},
		"a live master never is":       {nil, &forget{nil, true, alive(1)}, ErrNotForgotten, unchanged},
		"a dead master is":             {nil, &forget{ids(1), false, alive(2)}, nil, "master 0 in 6, set [2] in 8"},
		"the whole set is not":         {masterless, &forget{ids(1, 2), true, alive(3)}, ErrNotForgotten, unchanged},
		"a dead group is forgotten":    {nil, &forget{nil, false, alive()}, nil, roles(Group{})},
	} {
		t.Run(name, func(t *testing.T) {
			s, given := newState(), usual
			if test.given != nil {
				test.given(&given, &s.Settings)
			}
			s.Groups["a"] = given
			before := fmt.Sprint(given)
			if err := test.change.apply(&s, "a"); !errors.Is(err, test.refusal) {
				t.Errorf("got %v, want %v", err, test.refusal)
			}
			if test.want == unchanged {
				st.WantEqual(t, "the group", s.Groups["a"], given)
			} else {
				st.WantEqual(t, "the group", roles(s.Groups["a"]), test.want)
			}
			st.WantEqual(t, "an earlier copy of the group", fmt.Sprint(given), before)
		})
	}
}

func TestAForgottenIDIsNotOfferedAgain(t *testing.T) {
	s := newState()
	st.WantError(t, (&claimID{"c", 2, "x"}).apply(&s, "a"), ErrIDTaken)
	st.Must(t, (&claimID{"c", 1, "h:1;7"}).apply(&s, "a"))
	st.Must(t, (&claimID{"c", 2, "h:2;7"}).apply(&s, "a"))
	st.Must(t, (&forget{IDs: ids(2)}).apply(&s, "a"))
	st.WantEqual(t, "the group", s.Groups["a"], Group{Cluster: "c", Name: "a", NextID: 3, Brokers: map[int64]Broker{1: {Address: "h:1", Claim: "h:1;7"}}})
	st.WantError(t, (&claimID{"c", 2, "x"}).apply(&s, "a"), ErrIDTaken)

	st.Must(t, (&forget{}).apply(&s, "a"))
	st.WantEqual(t, "the next id after the whole group", s.groupOrNew("d", "a").NextID, 3)
	st.WantError(t, (&claimID{"d", 1, "x"}).apply(&s, "a"), ErrIDTaken)
	st.Must(t, (&claimID{"d", 3, "x"}).apply(&s, "a"))
	st.WantEqual(t, "forgotten groups", len(s.Forgotten), 0)
}

func TestTheStateIsBounded(t *testing.T) {
	s := newState()
	for i := range maxGroups {
		st.Must(t, (&claimID{"c", 1, "x"}).apply(&s, fmt.Sprint(i)))
	}
	st.WantError(t, (&claimID{"c", 1, "x"}).apply(&s, "more"), fault.ErrInvalid, "cleanBrokerMetadata")
	for id := range int64(maxBrokersPerGroup) {
		st.Must(t, (&claimID{"c", id + 1, "x"}).apply(&s, "0"))
	}
	st.WantError(t, (&claimID{"c", maxBrokersPerGroup + 1, "x"}).apply(&s, "0"), fault.ErrInvalid, "cleanBrokerMetadata")
	for _, name := range []string{"", "a\n", "\xff", string(make([]byte, maxNameBytes+1))} {
		st.WantError(t, checkNames("fine", name), fault.ErrInvalid)
	}
}
