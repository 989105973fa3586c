package timer

import "testing"

func TestDropKeepsAWindowOnlyWhileOneOfItsTimersWaits(t *testing.T) {
	s, window := schedule{running: true}, []entry{{due: 1, offset: 1}, {due: 2, offset: 2}}
	s.addWindow(window[0], window)
	for _, step := range []struct{ waiting, items int64 }{{waiting: 2, items: 1}, {waiting: 3, items: 0}} {
		s.drop(newPage(1), func(offset int64) bool { return offset == step.waiting })
		if int64(s.Len()) != step.items {
			t.Fatalf("while the timer at %d waits, there are %d items, want %d", step.waiting, s.Len(), step.items)
		}
	}
}
