package brokerconf

import (
	"bytes"
	"cmp"
	"fmt"
	"log/slog"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/server/acl"
)

// These bound a request that changes settings. RocketMQ has about 600 keys.
const (
	maxRequestBytes = 64 << 10
	maxRequestKeys  = 1000
	maxValueBytes   = 1024
	maxRefusals     = 20 // that one error lists
)

// Override is a value that a request has set, which takes the place of broker.conf's.
type Override struct {
	Value string `json:"value"`
	// FileValue is what broker.conf had last said at the time, or "". If it comes to say something else, that wins.
	FileValue string `json:"fileValue"`
	By        string `json:"by"`
	Millis    int64  `json:"time"`
}

// Running is the settings of a running broker: its broker.conf, and the overrides on top
// of that. It is never changed. Its methods return the next one.
type Running struct {
	Overrides map[string]Override // by key
	// Since is when these settings took effect.
	Since time.Time

	started *Config           // the file as it was at the start, which decides the fixed keys
	fixed   map[string]string // their values, after flags and defaults
	file    *Config           // as it was last read
	current Config            // file, with the overrides
}

// NewRunning returns the settings of a broker that starts. fixed has the values of keys that can't change.
func NewRunning(file *Config, fixed map[string]string, overrides map[string]Override) (*Running, error) {
	return (&Running{started: file, file: file, fixed: fixed, Overrides: overrides}).WithFile(file)
}

// WithFile returns the settings after broker.conf has been read again. An override ends if
// its key has been given a new value there. It outlasts the removal of the line, or of the
// whole file, since the default may keep messages for a shorter time.
func (r *Running) WithFile(file *Config) (*Running, error) {
	// A start goes on with the default in place of a lenient key's bad value, but here there is a last good one to keep.
	for _, key := range slices.Sorted(maps.Keys(changeable)) {
		if s := file.given[key]; s.value != "" && s.value != r.file.given[key].value {
			if _, err := file.try(s); err != nil {
				return nil, err
			}
		}
	}
	overrides := maps.Clone(r.Overrides)
	maps.DeleteFunc(overrides, func(key string, o Override) bool {
		return changeable[key] != nil && file.fileValue(key) != "" && file.fileValue(key) != o.FileValue
	})
	return r.with(file, overrides)
}

// try returns what a changeable key would show after a setting, and logs nothing.
func (c *Config) try(s setting) (string, error) {
	scratch := *c
	scratch.logger = slog.New(slog.DiscardHandler)
	if err := scratch.set(s); err != nil {
		return "", err
	}
	return scratch.value(s.key), nil
}

// fileValue returns the value of a changeable key, or "" if the file gives it no valid one.
func (c *Config) fileValue(key string) string {
	value, _ := c.try(setting{key: key, value: c.given[key].value})
	return value
}

func (r *Running) with(file *Config, overrides map[string]Override) (*Running, error) {
	next := &Running{Overrides: overrides, Since: time.Now(), started: r.started, fixed: r.fixed, file: file, current: *file}
	next.current.cleaning.force += file.cleaning.lowered // an override may have removed the reason
	for key, o := range overrides {
		if changeable[key] == nil {
			return nil, fault.New(fault.ErrUnsupported, "this version of Silo can't override %.100q", key)
		}
		if err := next.current.set(setting{key: key, value: o.Value}); err != nil {
			return nil, err
		}
	}
	next.current.resolveWatermarks()
	return next, nil
}

// WithRequest returns the settings after a request has ended the overrides of the keys in
// reset, and has set values. If it refuses any key, it changes none.
func (r *Running) WithRequest(values map[string]string, reset []string, by string) (*Running, error) {
	if len(values)+len(reset) > maxRequestKeys {
		return nil, fault.Invalid("a request can name %d settings at most", maxRequestKeys)
	}
	overrides := map[string]Override{}
	maps.Copy(overrides, r.Overrides)
	var refusals []error
	for _, key := range reset {
		if changeable[key] == nil {
			refusals = append(refusals, refusal(key))
		}
		delete(overrides, key)
	}
	for _, key := range slices.Sorted(maps.Keys(values)) {
		s, scratch := setting{key: key, value: strings.TrimSpace(values[key])}, *r.file
		if changeable[key] == nil {
			if !r.hasFixedValue(s) {
				refusals = append(refusals, refusal(key))
			}
		} else if len(s.value) > maxValueBytes {
			refusals = append(refusals, fault.Invalid("the value of %s has over %d bytes", key, maxValueBytes))
		} else if err := scratch.set(s); err != nil {
			refusals = append(refusals, err)
		} else if value := scratch.value(key); value == r.file.value(key) {
			delete(overrides, key)
		} else if value != overrides[key].Value {
			overrides[key] = Override{Value: value, FileValue: cmp.Or(r.file.fileValue(key), overrides[key].FileValue), By: by, Millis: time.Now().UnixMilli()}
		}
	}
	if len(refusals) > maxRefusals {
		refusals = append(refusals[:maxRefusals], fmt.Errorf("%d more are refused", len(refusals)-maxRefusals))
	}
	if len(refusals) > 0 {
		err := fmt.Errorf("no setting is changed: %w", refusals[0])
		for _, next := range refusals[1:] { // on one line, since it becomes a response's remark
			err = fmt.Errorf("%w; also, %w", err, next)
		}
		return nil, err
	}
	return r.with(r.file, overrides)
}

// hasFixedValue reports whether a key that can't change has that value already.
func (r *Running) hasFixedValue(s setting) bool {
	if slices.Contains(secretKeys, s.key) { // the answer would confirm a guess at the password
		return false
	}
	now, known := r.fixed[s.key]
	if !known && honoured(s.key) {
		now = r.started.given[s.key].value
	} else if !known {
		now = differences[s.key].same
	}
	if now == "true" || now == "false" {
		return strings.EqualFold(s.value, now)
	}
	return s.value == now && (known || now != "")
}

// pathKey matches the keys with which a request could choose the files that a server reads or
// writes, and RocketMQ's list of the keys that no request may set.
var pathKey = regexp.MustCompile(`Path|Dir$|^rocketmqHome$|^configBlackList$`)

// CheckNoPath returns an error for a key that names a path.
func CheckNoPath(key string) error {
	if pathKey.MatchString(key) {
		return fault.New(acl.ErrDenied, "%.100q can't be changed by a request, since no request can set a path", key)
	}
	return nil
}

// refusal returns the reason why a request can't change a key.
func refusal(key string) error {
	if err := CheckNoPath(key); err != nil {
		return err
	}
	switch similar := similarKey(key); {
	case similar == "":
		return fault.Invalid("%.100q is not a setting of Silo's broker or of RocketMQ's", key)
	case similar != key:
		return fault.Invalid("%.100q is not a setting; did you mean %s?", key, similar)
	case honoured(key):
		return fault.New(fault.ErrUnsupported, "%s can't change while the broker runs; edit broker.conf and restart it", key)
	case differences[key].instead != "":
		return fault.New(fault.ErrUnsupported, "%s is not honoured by Silo: %s", key, differences[key].instead)
	}
	return fault.New(fault.ErrUnsupported, "%s is not honoured by Silo, and would have no effect", key)
}

// ParseRequest reads the body of a request, which has the syntax of broker.conf.
func ParseRequest(body []byte) (map[string]string, error) {
	if len(body) > maxRequestBytes {
		return nil, fault.Invalid("a request's settings can have %d bytes at most", maxRequestBytes)
	}
	settings, err := parse("the request", bytes.NewReader(body), slog.New(slog.DiscardHandler))
	values := map[string]string{}
	for _, s := range settings {
		values[s.key] = s.value
	}
	return values, err
}

// Live returns the broker's settings. The caller must not change them.
func (r *Running) Live() *Live { return &r.current.Live }

// Retention returns the store's rule for expiry, and the percentage of its disk guard.
func (r *Running) Retention() (rule silo.Retention, fullPercent int) {
	return r.current.cleaning.retention(), r.current.cleaning.full
}

// AwaitingRestart returns the fixed keys whose lines in broker.conf have changed since the start.
func (r *Running) AwaitingRestart() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(keys)), func(key string) bool {
		return changeable[key] != nil || r.file.given[key].value == r.started.given[key].value
	})
}

// Where a value comes from.
const (
	FromDefault = "default"
	FromFile    = "file"
	FromRequest = "request"
	FromStartup = "startup" // for a fixed key: a flag, the store's own files, or the default
)

// Setting is a key, and the value that is in effect.
type Setting struct {
	Key        string `json:"key"`
	Value      string `json:"value"` // "" for a limit that is not set
	Changeable bool   `json:"changeable"`
	Source     string `json:"source"`
	// Override is there if the source is a request.
	Override *Override `json:"override,omitempty"`
}

// Setting describes a key that is changeable, or has a fixed value.
func (r *Running) Setting(key string) Setting {
	s := Setting{Key: key, Value: r.fixed[key], Source: FromStartup}
	if changeable[key] == nil {
		if given, found := r.started.given[key]; found && strings.EqualFold(given.value, s.Value) {
			s.Source = FromFile
		}
		return s
	}
	s.Value, s.Changeable, s.Source = r.current.value(key), true, FromDefault
	if o, found := r.Overrides[key]; found {
		s.Source, s.Override = FromRequest, &o
	} else if r.file.fileValue(key) != "" {
		s.Source = FromFile
	}
	return s
}

// Settings describes all such keys, in order.
func (r *Running) Settings() (all []Setting) {
	for _, key := range slices.Sorted(slices.Values(slices.AppendSeq(slices.Collect(maps.Keys(r.fixed)), maps.Keys(changeable)))) {
		all = append(all, r.Setting(key))
	}
	return all
}
