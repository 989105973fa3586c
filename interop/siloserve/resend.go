package siloserve

import (
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/silo/silo/internal/cli/admin"
	"github.com/silo/silo/internal/server/api"
	"github.com/silo/silo/internal/server/core"
)

// ResendFirstDeadLetter creates a group that retries nothing, and then plays an operator who
// resends its first dead letter. The client's scenario checks that the message comes again.
func (s *Server) ResendFirstDeadLetter(t *testing.T, group string) {
	t.Helper()
	ctx, broker := t.Context(), admin.Broker{Addr: s.BrokerAddr}
	client := admin.New(admin.Config{Timeout: time.Minute})
	var resending sync.WaitGroup
	t.Cleanup(func() { resending.Wait(); client.Close() })
	if _, err := admin.Call(ctx, client, broker, api.CreateGroup, core.GroupChange{Group: group, MaxRetries: new(0)}); err != nil {
		t.Fatal(err)
	}
	resend := func() error {
		for ; ; time.Sleep(100 * time.Millisecond) {
			list, err := admin.Call(ctx, client, broker, api.ListDeadLetters, core.DeadLettersRequest{Group: group})
			if err != nil {
				return err
			} else if len(list.Messages) == 0 {
				continue
			}
			all, err := admin.Call(ctx, client, broker, api.ResendDeadLetters, core.ResendRequest{Group: group, LogOffsets: []int64{list.Messages[0].LogOffset}})
			if err == nil && all.Failed > 0 {
				return errors.New(all.Outcomes[0].Problem)
			}
			return err
		}
	}
	resending.Go(func() {
		if err := resend(); err != nil && ctx.Err() == nil {
			t.Errorf("resending a dead letter of %s: %v", group, err)
		}
	})
}
