package lease

import (
	"context"
	"time"
)

// graceTime is how long leases outlast their Pop.While, for acknowledgements under way.
const graceTime = time.Second

// A grant is the leases of one Pop, if they may have to end together: because the response
// was lost, or the client has gone. Everything here needs the lock, unless it takes a context.
type grant struct {
	sub       *subscription
	attemptID string
	jobs      []*job
	open      int         // how many of the jobs' leases still belong to it
	stop      func() bool // ends the watch on Pop.While, or is nil
}

// each calls do for the jobs whose leases still belong to the grant.
func (g *grant) each(do func(*job)) {
	for _, j := range g.jobs {
		if j.lease != nil && j.lease.grant == g {
			do(j)
		}
	}
}

// grant makes the grant for the Pop's leases, if they need one.
func (p *popper) grant(ctx context.Context) error {
	if p.AttemptID == "" && p.While == nil {
		return nil
	}
	s, g := p.Service, &grant{sub: p.sub, attemptID: p.AttemptID}
	return s.locked(ctx, func() error {
		for _, l := range p.batch.Leases {
			if l.job.lease == l.terms {
				l.terms.grant, g.jobs = g, append(g.jobs, l.job)
			}
		}
		if g.open = len(g.jobs); g.open > 0 && g.attemptID != "" {
			g.sub.grants[g.attemptID] = g
		}
		if g.open > 0 && p.While != nil {
			g.stop = context.AfterFunc(p.While, func() { s.cutShort(g) })
		}
		return nil
	})
}

// cutShort lets the leases of a client that has gone run out. It takes the lock.
func (s *Service) cutShort(g *grant) {
	// It fails only if the store no longer leads, and then the leases have ended.
	_ = s.locked(context.Background(), func() error {
		end := time.Now().Add(graceTime)
		g.each(func(j *job) {
			if end.Before(j.until) {
				s.alarms.hold(j, end)
			}
		})
		return nil
	})
}

// undoAttempt ends the leases of the Pop that this one repeats.
func (p *popper) undoAttempt(ctx context.Context) error {
	if p.AttemptID == "" {
		return nil
	}
	return p.locked(ctx, func() error {
		if g := p.sub.grants[p.AttemptID]; g != nil {
			g.each(func(j *job) { p.undo(ctx, j) })
		}
		return nil
	})
}

// leaveGrant takes a lease out of its grant, if it has one. That also shows that the
// response has arrived, so the attempt can no longer be repeated.
func (t *terms) leaveGrant() {
	g := t.grant
	if g == nil {
		return
	}
	t.grant = nil
	if g.sub.grants[g.attemptID] == g {
		delete(g.sub.grants, g.attemptID)
	}
	if g.open--; g.open == 0 && g.stop != nil {
		g.stop()
	}
}
