package core_test

import (
	"strings"
	"testing"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/jsonfile"
	"github.com/silo/silo/internal/server/catalog"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/server/transaction"
	st "github.com/silo/silo/internal/test/storetest"
)

// settings returns those of the group g.
func (c *client) settings() catalog.Group {
	c.t.Helper()
	g, err := c.UseGroup(c.from, "g")
	st.Must(c.t, err)
	return g
}

func (c *client) changeGroupAttribute(change, value string) error {
	g := catalog.NewGroup("g")
	g.Attributes[change] = value
	return c.UpdateGroup(c.from, g, new(jsonfile.Object))
}

func TestTheFirstUseOfAGroupCreatesIt(t *testing.T) {
	c := start(t)
	st.WantEqual(t, "the group", c.settings(), catalog.NewGroup("g"))
	st.WantError(t, st.ErrorOf(c.UseGroup(c.from, "a b")), fault.ErrInvalid, "illegal")
	st.WantError(t, st.ErrorOf(c.UseGroup(c.from, transaction.Group)), core.ErrDenied, "the broker's own")
	st.WantEqual(t, "groups", c.restart("autoCreateSubscriptionGroup=false").groupCount(), 1)
}

func TestAnUpdateReplacesAGroupsSettingsAndChangesItsAttributes(t *testing.T) {
	c := start(t)
	g := catalog.NewGroup("g")
	g.Ordered, g.Attributes["+priority.factor"] = true, "30"
	g.RetryPolicy.Customized = &catalog.CustomizedPolicy{Millis: []int64{10, 2000}}
	st.Must(t, c.UpdateGroup(c.from, g, new(jsonfile.Object)))
	c = c.restart()
	g = c.settings()
	st.WantEqual(t, "the settings", []any{g.Ordered, g.PriorityFactor(), g.Backoff().Steps}, []any{true, 30, []time.Duration{10 * time.Millisecond, 2 * time.Second}})

	st.Must(t, c.createGroup("g"))
	c = c.restart()
	g = c.settings()
	st.WantEqual(t, "the settings after a plain update", []any{g.Ordered, g.PriorityFactor(), len(g.Backoff().Steps)}, []any{false, 30, 18})

	st.WantError(t, c.changeGroupAttribute("+lite.bind.topic", "chat"), fault.ErrUnsupported, "lite topics")
	st.WantError(t, c.changeGroupAttribute("+colour", "red"), fault.ErrUnsupported, "the only one is priority.factor")
	st.WantError(t, c.changeGroupAttribute("priority.factor", "5"), fault.ErrInvalid, "+NAME=VALUE")
	for _, value := range []string{"101", "-1", "half", ""} {
		if err := c.changeGroupAttribute("+priority.factor", value); err == nil || !strings.Contains(err.Error(), "from 0 to 100") {
			t.Errorf("the factor %q: %v", value, err)
		}
	}
	st.Must(t, c.changeGroupAttribute("-priority.factor", ""))
	st.WantEqual(t, "the factor without the attribute", c.restart().settings().PriorityFactor(), 100)
}

func TestAReplicaCopiesAGroupsSettingsAndATopicsType(t *testing.T) {
	p := startPair(t)
	g := catalog.NewGroup("g")
	g.Ordered, g.Attributes["+priority.factor"] = true, "30"
	g.RetryPolicy = catalog.RetryPolicy{Type: catalog.Exponential, Exponential: &catalog.ExponentialPolicy{InitialMillis: 1, MaxMillis: 9, Multiplier: 3}}
	st.Must(t, p.master.UpdateGroup(p.master.from, g, new(jsonfile.Object)))
	st.Must(t, p.master.changeAttributes(orders.Topic, "+message.type=FIFO"))
	p.copyAndWant(nil)
	g.Attributes = map[string]string{"priority.factor": "30"}
	st.WantEqual(t, "the replica's group", p.replica.settings(), g)
	p.replica.wantType(orders.Topic, catalog.FIFO)
}
