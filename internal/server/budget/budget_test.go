package budget

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	st "github.com/silo/silo/internal/test/storetest"
)

func TestTheNewestClaimIsGrantedFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, began := New(100), time.Now()
		st.Must(t, b.Take(t.Context(), 100))
		older, newer := make(chan error), make(chan error)
		for _, result := range []chan error{older, newer} {
			go func() { result <- b.Take(context.Background(), 60) }()
			synctest.Wait()
		}
		b.Add(-100)
		st.Must(t, <-newer)
		if err := <-older; !errors.Is(err, ErrShort) || time.Since(began) != maxWait || b.Used() != 60 {
			t.Errorf("after %v, the older gets %v, and %d bytes are in use", time.Since(began), err, b.Used())
		}
	})
}
