package jsonl

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// A number outside this range, the years 1973 to 9999, is almost surely in another unit.
// It would be delivered at once, or never.
const minDueMillis, maxDueMillis = 100_000_000_000, 253_402_300_799_999

const dueForms = `Unix milliseconds, such as 1798761600000, or an RFC 3339 time, such as "2027-01-01T08:00:00+08:00"`

// parseDue reads the value of deliverAt. It returns the zero time if there is none. A
// number that Silo has printed is trusted, however unlikely it is.
func parseDue(value json.RawMessage, printed bool) (time.Time, error) {
	text := string(value)
	if text == "" || text == "null" || text == "0" {
		return time.Time{}, nil
	} else if text[0] == '"' {
		return parseDueText(string(unquote(value)))
	}
	millis, err := strconv.ParseInt(text, 10, 64)
	switch {
	case err != nil:
		return time.Time{}, fmt.Errorf("deliverAt is %.40s; give a whole number of %s", text, dueForms)
	case printed:
	case millis < minDueMillis:
		return time.Time{}, fmt.Errorf("deliverAt is %d, which looks like seconds or a delay; give %s", millis, dueForms)
	case millis > maxDueMillis:
		return time.Time{}, fmt.Errorf("deliverAt is %d, which looks like microseconds or nanoseconds; give %s", millis, dueForms)
	}
	return time.UnixMilli(millis), nil
}

func parseDueText(text string) (time.Time, error) {
	// RFC 3339 allows lower case, and a space for the T. Package time does not.
	strict := strings.Replace(strings.ToUpper(strings.TrimSpace(text)), " ", "T", 1)
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05Z0700"} { // the second is strftime's %z
		if due, err := time.Parse(layout, strict); err == nil {
			return due, nil
		}
	}
	if _, err := time.Parse(time.RFC3339, strict+"Z"); err == nil {
		return time.Time{}, fmt.Errorf("deliverAt %.40q has no time zone; add Z for UTC, or an offset such as +08:00", text)
	}
	if _, err := strconv.ParseInt(strict, 10, 64); err == nil {
		return time.Time{}, fmt.Errorf("deliverAt %.40q is a string; write Unix milliseconds without quotes", text)
	}
	return time.Time{}, fmt.Errorf("deliverAt %.40q is not a valid time; give %s", text, dueForms)
}
