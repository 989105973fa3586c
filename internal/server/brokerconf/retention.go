package brokerconf

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/silo/silo"
)

// cleaning holds the keys for retention and the disk guard. They depend on each other,
// so they become options only once all have been read.
type cleaning struct {
	maxAge time.Duration
	hours  []int
	// The watermarks, in percent of the disk.
	early, force, full int
	lowered            int // what resolveWatermarks has taken off force
	mayForce           bool
	maxBytes           int64 // only a Go program can set it
	// independent is for a broker without a file: no watermark sets off another, and early and full may be 0, for none.
	independent bool
}

func defaultCleaning() cleaning {
	return cleaning{maxAge: 72 * time.Hour, hours: []int{4}, early: 75, force: 85, full: 90, mayForce: true}
}

// cleaningOf starts from a store's options and not from RocketMQ's defaults, so that a
// request for one key switches on no other way of deleting messages.
func cleaningOf(store silo.Options) cleaning {
	rule := store.Retention
	return cleaning{
		maxAge: rule.MaxAge, hours: slices.Clone(rule.Hours), maxBytes: rule.MaxBytes, independent: true,
		early: rule.EarlyPercent, force: cmp.Or(rule.ForcePercent, defaultCleaning().force), mayForce: rule.ForcePercent > 0, full: store.FullPercent,
	}
}

// retention follows RocketMQ, where passing a watermark also triggers the actions of
// the milder watermarks, even if the file gives those a higher percentage.
func (c cleaning) retention() silo.Retention {
	if !c.independent {
		c.early, c.force = min(c.early, c.force, c.full), min(c.force, c.full)
	}
	rule := silo.Retention{MaxAge: c.maxAge, Hours: c.hours, MaxBytes: c.maxBytes, EarlyPercent: c.early}
	if c.mayForce {
		rule.ForcePercent = c.force
	}
	return rule
}

// resolveWatermarks lowers a watermark for forced deletion that is above RocketMQ 5's
// range, if deletion would otherwise start only after sends are already refused.
func (c *Config) resolveWatermarks() {
	const rocketMQMax, margin = 85, 5
	if marks := &c.cleaning; !marks.independent && marks.force > rocketMQMax && marks.force >= marks.full {
		given := marks.force
		marks.force = max(rocketMQMax, marks.full-margin)
		marks.lowered = given - marks.force
		c.logger.Warn(fmt.Sprintf("diskSpaceCleanForciblyRatio=%d counts as %d; to go higher, set diskSpaceWarningLevelRatio above it", given, marks.force))
	}
}

func fileReservedTime(c *Config, s setting) error {
	hours, err := strconv.ParseInt(s.value, 10, 32)
	if err != nil || hours < 0 {
		// A user who writes -1 may mean "for ever", but RocketMQ would delete at once.
		return s.want(fmt.Sprintf("a number of hours from 0 to %d, in digits alone", math.MaxInt32))
	}
	// The store takes an age of 0 as no limit, but in this file 0 is the shortest age.
	const longest = int64(math.MaxInt64 / time.Hour)
	c.cleaning.maxAge = max(time.Duration(min(hours, longest))*time.Hour, time.Nanosecond)
	return nil
}

func deleteWhen(c *Config, s setting) error {
	c.cleaning.hours = nil
	for text := range strings.SplitSeq(strings.TrimRight(s.value, ";"), ";") {
		hour, err := strconv.Atoi(strings.TrimSpace(text))
		if err != nil || hour < 0 || hour > 23 {
			return s.want("hours of the day from 00 to 23, separated by semicolons, such as 04 or 04;16")
		}
		c.cleaning.hours = append(c.cleaning.hours, hour)
	}
	return nil
}

// watermark is the rule for a percentage, which it clamps as RocketMQ does. RocketMQ 5
// limits the upper two watermarks to 85 and 90, but 4.9 and Silo allow a fuller disk.
func watermark(least, most int, set func(*Config, int)) rule {
	return func(c *Config, s setting) error {
		given, err := strconv.ParseInt(s.value, 10, 32)
		if err != nil {
			return s.want(fmt.Sprintf("a whole percentage from %d to %d, in digits alone", least, most))
		}
		percent := min(max(int(given), least), most)
		if percent != int(given) {
			c.logger.Warn(fmt.Sprintf("%s counts as %d, since its range is from %d to %d", s, percent, least, most))
		}
		set(c, percent)
		return nil
	}
}
