// Package brokerconf turns RocketMQ's broker.conf into Silo's options.
//
// Each key has the same meaning as in RocketMQ. Keys that Silo does not honour are
// logged. So are invalid values, for which RocketMQ silently uses the default. For
// the keys that control how data is stored, an invalid value is an error.
package brokerconf

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/netip"
	"os"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/fault"
)

const defaultPort = 10911

// Config is a broker.conf that has been read and checked.
type Config struct {
	Broker Broker
	Live   Live
	// Unserved is not nil if the file asks for a broker feature that Silo lacks.
	// Commands that work on the store's directory can still use the file.
	Unserved error

	store  silo.Options
	pooled bool // transientStorePoolEnable
	copies int  // inSyncReplicas, or 0

	cleaning cleaning
	logger   *slog.Logger

	given                             map[string]setting // by key; empty values are left out
	rootDir, logDirs, readOnlyLogDirs setting
}

// Load reads a file, and logs the keys that Silo does not honour.
func Load(path string, logger *slog.Logger) (*Config, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("can't read the configuration: %w", err)
	}
	defer file.Close()
	return read(path, file, logger)
}

// LoadAgain is Load for a broker that runs. It refuses a file without settings: that one is
// likely being written, and RocketMQ's defaults would delete messages within seconds.
func LoadAgain(path string, logger *slog.Logger) (*Config, error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() { // opening a pipe could wait for ever
		return nil, fault.Invalid("%s is not a regular file, and can't be read again", path)
	}
	config, err := Load(path, logger)
	if err == nil && len(config.given) == 0 {
		return nil, fault.Invalid("%s has no settings; if you do want RocketMQ's defaults, restart the broker", path)
	}
	return config, err
}

// WithoutFile returns the settings of a broker that has no broker.conf, on a store with these options.
func WithoutFile(store silo.Options, logger *slog.Logger) *Config {
	return &Config{Broker: DefaultBroker(), Live: DefaultLive(), cleaning: cleaningOf(store), logger: logger}
}

func read(path string, text io.Reader, logger *slog.Logger) (*Config, error) {
	settings, err := parse(path, text, logger)
	if err != nil {
		return nil, err
	}
	if len(settings) == 0 {
		logger.Warn(path + " has no settings; RocketMQ's defaults apply, among them async flush and expiry after 72 hours")
	}
	if len(settings) > 0 && strings.HasPrefix(settings[0].key, "{") {
		logger.Warn(path + " looks like JSON, such as the proxy's rmq-proxy.json, which Silo does not read; give it a broker.conf, and the proxy's port as --grpc-listen")
	}
	config := &Config{
		store: silo.Options{Flush: silo.FlushAsync}, cleaning: defaultCleaning(),
		logger: logger, given: map[string]setting{},
	}
	config.Broker, config.Live = rocketMQBroker()
	if enablesController(settings) {
		config.Broker.Controller = defaultController()
	}
	var tuning, unknown []string
	var refusals []error
	for _, s := range settings {
		switch similar := similarKey(s.key); {
		case similar == "":
			unknown = append(unknown, s.key)
		case similar != s.key:
			logger.Warn(fmt.Sprintf("%s: ignoring %s, as RocketMQ does; did you mean %s?", s.location(), s.key, similar))
		case s.value == "": // leaves the default
		case config.Broker.Controller != nil && controllerKeys[s.key] != nil:
			config.given[s.key] = s
			refusals = append(refusals, controllerKeys[s.key](config, s))
		case isTuning(s.key):
			tuning = append(tuning, s.key)
		default:
			refusals = append(refusals, config.apply(s))
		}
	}
	// Report all errors, because a later one may explain the first: DLedger explains brokerId=-1.
	if err := errors.Join(refusals...); err != nil {
		return nil, err
	}
	if config.Broker.Controller == nil {
		config.resolveRole()
	} else if err := config.resolveController(); err != nil {
		return nil, err
	}
	config.resolveAuth()
	config.resolveWatermarks()
	if len(tuning) > 0 {
		logger.Info(fmt.Sprintf("%s: these keys have no effect on Silo: %s", path, strings.Join(tuning, ", ")))
	}
	if len(unknown) > 0 {
		logger.Warn(fmt.Sprintf("%s: these keys are ignored, since the broker of RocketMQ 4.9 or 5.5 has no such settings either: %s", path, strings.Join(unknown, ", ")))
	}
	return config, nil
}

func (c *Config) apply(s setting) error {
	c.given[s.key] = s
	if rule := keys[s.key]; rule != nil {
		return rule(c, s)
	}
	if rule := lenientKeys[s.key]; rule != nil {
		if err := rule(c, s); err != nil {
			c.logger.Warn(err.Error() + "; the default applies")
		}
	} else if d, found := differences[s.key]; found && !strings.EqualFold(s.value, d.same) {
		c.notHonoured(s, d.instead)
	} else if reason := foreignReason(s); reason != "" {
		c.notHonoured(s, reason)
	}
	return nil
}

// Given returns a key's file, line and value for use in a message, or "" if the file does not set it.
func (c *Config) Given(key string) string {
	if s, found := c.given[key]; found {
		return s.String()
	}
	return ""
}

// Options returns the options for the store in dir, which need not be where the
// file says the store is. A size that the file does not give stays 0.
func (c *Config) Options(dir string, readOnly bool) (silo.Options, error) {
	options := c.store
	options.ReadOnly = readOnly
	options.Retention, options.FullPercent = c.cleaning.retention(), c.cleaning.full
	if c.pooled && options.Flush == silo.FlushAsync {
		options.Flush = silo.FlushBuffered
	}
	// Commands that work on a directory must not depend on a DNS lookup.
	if ip, _ := netip.ParseAddr(c.Broker.Host); ip.IsValid() || c.Broker.Port != defaultPort {
		loopback := netip.AddrFrom4([4]byte{127, 0, 0, 1})
		options.StoreHost = netip.AddrPortFrom(cmp.Or(ip, loopback), cmp.Or(c.Broker.Port, defaultPort))
	}
	var err error
	options.LogDirs, err = c.placeLog(dir, readOnly)
	return options, err
}

// A setting is a key and its value, with their file and line.
type setting struct {
	path       string
	line       int
	key, value string
}

func (s setting) location() string { return fmt.Sprintf("%s line %d", s.path, s.line) }

func (s setting) String() string {
	// A value has such a key in it if two lines have run together.
	if slices.ContainsFunc(secretKeys, func(secret string) bool { return strings.Contains(s.key+s.value, secret) }) {
		return s.location() + ": " + s.key
	}
	if s.path == "" { // it is from a request
		return fmt.Sprintf("%s=%s", s.key, s.value)
	}
	return fmt.Sprintf("%s: %s=%s", s.location(), s.key, s.value)
}

func (s setting) fail(class error, reason string) error {
	return fault.New(class, "%s: %s", s, reason)
}

// want returns an error that says what the value must be, with a hint at the likely mistake.
func (s setting) want(what string) error {
	if hint := s.mistakeHint(); hint != "" {
		what += "; " + hint
	} else if strings.ContainsAny(s.value, "#＃") {
		what += "; " + commentHint
	} else if i := strings.IndexFunc(s.value, func(c rune) bool { return c > unicode.MaxASCII }); i >= 0 {
		// The character may be invisible, or look like the right one.
		c, _ := utf8.DecodeRuneInString(s.value[i:])
		what += fmt.Sprintf("; it has %#U, which is not ASCII", c)
	}
	return s.fail(fault.ErrInvalid, "the value must be "+what)
}

const commentHint = "a comment after a value counts as part of it; move the comment to a line of its own"

// mistakeHint says how to fix a value with a comment, quotes or the wrong encoding, or returns "".
func (s setting) mistakeHint() string {
	for _, mark := range []string{" #", "\t#", "\u3000#", "\u00a0#", " ＃", " //", "\t//", " ;"} {
		if strings.Contains(s.value, mark) {
			return commentHint
		}
	}
	if strings.ContainsRune(s.value, utf8.RuneError) {
		return "the value is not UTF-8; save the file as UTF-8, and keep comments on lines of their own"
	}
	if strings.ContainsAny(s.value, "\ufeff\x1a") {
		return "it contains an invisible byte-order mark or Ctrl-Z, perhaps from joining two files; type it again"
	}
	if strings.Trim(s.value, `"'“”‘’`) != s.value {
		return "quotes count as part of the value; remove them"
	}
	return ""
}
