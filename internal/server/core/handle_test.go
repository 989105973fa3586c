package core

import (
	"errors"
	"testing"

	"github.com/silo/silo/internal/store/timer"
)

// The text is the Base64 of "v1 orders broker-a 1800000000001 KEY".
const handleText = "djEgb3JkZXJzIGJyb2tlci1hIDE4MDAwMDAwMDAwMDEgS0VZ"

func TestAHandleHasRocketMQsForm(t *testing.T) {
	h := handle{timer.Selector{Topic: "orders", Key: "KEY", Slot: 1_800_000_000_000}, "broker-a"}
	if got := h.String(); got != handleText {
		t.Errorf("got %s, want %s", got, handleText)
	}
	h.Key = "KEYS"
	for _, text := range []string{handleText + "Uw==", handleText + "Uw"} {
		if got, err := parseHandle(text); got != h || err != nil {
			t.Errorf("%s: got %+v and %v", text, got.Selector, err)
		}
	}
}

func FuzzParseHandle(f *testing.F) {
	for _, seed := range []string{handleText, handleText + "Uw==", handleText[:20], "", "=", "djEgICAxIA"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		h, err := parseHandle(text)
		if err != nil {
			if !errors.Is(err, ErrBadHandle) {
				t.Fatalf("the error is of another kind: %v", err)
			}
			return
		}
		if again, err := parseHandle(h.String()); again != h || err != nil || h.Slot < 0 || h.Key == "" {
			t.Fatalf("%+v is read back as %+v, with %v", h.Selector, again.Selector, err)
		}
	})
}
