package replication

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestTheSpeedIsThatOfTheLastWholeSecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s speedometer
		s.add(3)
		s.add(4)
		for _, want := range []int64{0, 7, 0} {
			if got := s.bytesPerSecond(); got != want {
				t.Errorf("got %d bytes a second, want %d", got, want)
			}
			time.Sleep(time.Second)
		}
	})
}
