// Package brokerconf turns RocketMQ's broker.conf into Silo's options.
//
// A file means what it means to RocketMQ, with one difference: RocketMQ takes
// the default in place of a value that it can't read, and this package fails.
package brokerconf

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/netip"
	"os"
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
	// Unserved says why no broker can be run with the file, if that is so.
	Unserved error

	store  silo.Options
	pooled bool

	cleaning cleaning
	logger   *slog.Logger

	rootDir, logDirs, readOnlyLogDirs, role setting
}

// Load reads a file. Keys that have no effect on Silo are logged, once.
func Load(path string, logger *slog.Logger) (*Config, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("can't read the configuration: %w", err)
	}
	defer file.Close()
	return read(path, file, logger)
}

func read(path string, text io.Reader, logger *slog.Logger) (*Config, error) {
	settings, err := parse(path, text, logger)
	if err != nil {
		return nil, err
	}
	if len(settings) == 0 {
		logger.Warn(path + " has no settings; RocketMQ's defaults apply, among them async flush and expiry after 72 hours")
	}
	config := &Config{store: silo.Options{Flush: silo.FlushAsync}, cleaning: defaultCleaning(), logger: logger, Broker: DefaultBroker()}
	config.Broker.Name, config.Broker.PullCount = defaultName(), rocketMQPullCount
	var ignored []string
	for _, s := range settings {
		apply, known := keys[s.key]
		switch {
		case !known:
			if like := similarKey(s.key); like != "" {
				logger.Warn(fmt.Sprintf("%s: ignoring %s, as RocketMQ does; did you mean %s?", s.place(), s.key, like))
			} else {
				ignored = append(ignored, s.key)
			}
		case s.value != "": // an empty value leaves the default
			if err := apply(config, s); errors.Is(err, errNoEffect) {
				ignored = append(ignored, s.key)
			} else if err != nil {
				return nil, err
			}
		}
	}
	config.settleRole()
	if len(ignored) > 0 {
		logger.Info(fmt.Sprintf("%s: these keys have no effect on Silo: %s", path, strings.Join(ignored, ", ")))
	}
	return config, nil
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
	// Work on a directory must not wait for, or depend on, the lookup of a name.
	if ip, _ := netip.ParseAddr(c.Broker.Host); ip.IsValid() || c.Broker.Port != defaultPort {
		loopback := netip.AddrFrom4([4]byte{127, 0, 0, 1})
		options.StoreHost = netip.AddrPortFrom(cmp.Or(ip, loopback), cmp.Or(c.Broker.Port, defaultPort))
	}
	var err error
	options.LogDirs, err = c.placeLog(dir, readOnly)
	return options, err
}

// A setting is a key, its value and where they stand.
type setting struct {
	path       string
	line       int
	key, value string
}

func (s setting) place() string { return fmt.Sprintf("%s line %d", s.path, s.line) }

func (s setting) fail(class error, reason string) error {
	return fault.New(class, "%s: %s=%s: %s", s.place(), s.key, s.value, reason)
}

// want refuses a value, and says what to write in its place.
func (s setting) want(what string) error {
	if slip := s.slip(); slip != "" {
		return s.fail(fault.ErrInvalid, slip)
	} else if strings.ContainsAny(s.value, "#＃") {
		return s.fail(fault.ErrInvalid, commentCure)
	} else if i := strings.IndexFunc(s.value, func(c rune) bool { return c > unicode.MaxASCII }); i >= 0 {
		// It may be invisible, or look like the one that is wanted.
		c, _ := utf8.DecodeRuneInString(s.value[i:])
		what += fmt.Sprintf("; it has %#U, which is not ASCII", c)
	}
	return s.fail(fault.ErrInvalid, "the value must be "+what)
}

const commentCure = "a comment after a value counts as part of it; move the comment to a line of its own"

// slip recognises the habits of other formats. It returns a cure, or "".
func (s setting) slip() string {
	for _, mark := range []string{" #", "\t#", "\u3000#", "\u00a0#", " ＃", " //", "\t//", " ;"} {
		if strings.Contains(s.value, mark) {
			return commentCure
		}
	}
	if strings.ContainsRune(s.value, utf8.RuneError) {
		return "the value is not UTF-8; save the file as UTF-8, and keep comments on lines of their own"
	}
	if strings.Trim(s.value, `"'“”‘’`) != s.value {
		return "quotes count as part of the value; remove them"
	}
	return ""
}
