package core

import (
	"encoding/base64"
	"fmt"
	"strconv"
	"strings"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/store/timer"
)

// handle is RocketMQ's recall handle. Clients decode it to find the broker, so its form is
// fixed: URL-safe Base64 of
//
//	v1 <topic> <broker name> <TIMER_OUT_MS + 1> <UNIQ_KEY>
type handle struct {
	timer.Selector
	broker string
}

func (h handle) String() string {
	return base64.URLEncoding.EncodeToString(fmt.Appendf(nil, "v1 %s %s %d %s", h.Topic, h.broker, h.Slot+1, h.Key))
}

// parseHandle takes a handle with or without its padding, as RocketMQ does.
func parseHandle(text string) (handle, error) {
	decoded, err := base64.RawURLEncoding.DecodeString(strings.TrimRight(text, "="))
	if parts := strings.SplitN(string(decoded), " ", 5); err == nil && len(parts) == 5 && parts[0] == "v1" && parts[4] != "" {
		if millis, err := strconv.ParseInt(parts[3], 10, 64); err == nil && millis > 0 {
			return handle{timer.Selector{Topic: parts[1], Key: parts[4], Slot: millis - 1}, parts[2]}, nil
		}
	}
	return handle{}, fault.New(ErrBadHandle, "%.80q is not a recall handle; pass the one that the timed send returned, unchanged", text)
}
