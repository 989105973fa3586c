package broker

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/server/acl"
	"github.com/silo/silo/internal/server/brokerconf"
	"github.com/silo/silo/internal/server/catalog"
	"github.com/silo/silo/internal/store/checkpoint"
	"github.com/silo/silo/internal/vfs"
)

// Config says how to run a broker. It mirrors the flags of `silo serve`. Only Dir
// is required.
type Config struct {
	// Dir is the store's directory. It is made if it is new.
	Dir string
	// ConfigFile is a RocketMQ broker.conf. With one, whatever neither it nor this
	// Config sets is as in RocketMQ: the ports, async flush, expiry after 72 hours.
	// [Broker.Reload] reads it again.
	ConfigFile string
	// Store is the store's options where there is no ConfigFile. The broker sets
	// StoreHost, and Logger and SyncTimeout (5 seconds) if they are zero. A consumer's
	// first retry waits for the third of DelayLevels, or the last if there are fewer,
	// so a test can shorten it from 10 seconds.
	Store *silo.Options

	// Listen and NamesrvListen are HOST:PORT. The defaults are free ports on 127.0.0.1.
	// If ConfigFile has namesrvAddr, there is a name server here only with NamesrvListen.
	// A broker on a port other than 0 also listens two below it, if that port is free.
	Listen, NamesrvListen string
	// GRPCListen is a further HOST:PORT for gRPC alone, for applications that have the port of
	// RocketMQ's proxy in their settings. The ports above serve gRPC as well as remoting.
	GRPCListen string
	// Advertise is the HOST or HOST:PORT at which clients reach the broker, if not Listen.
	Advertise string
	// Topics are created unless they exist. Each is NAME, with 4 queues, or NAME:QUEUES.
	// Either may end in :TYPE, such as :FIFO, which also sets an existing topic's message type.
	// A first send creates a topic too, but a classic client's consumer does not. Name
	// %RETRY%group:1 as well if a new group is to see its first retries at once.
	Topics []string

	// ACLFile is a plain_acl.yml, or a directory such as RocketMQ's conf/, which has
	// that file or others below acl/. They are read again when they change. Without
	// one, or authenticationEnabled=true in ConfigFile, whoever can connect may do anything.
	ACLFile string
	// TLSCertFile and TLSKeyFile are in PEM. Every port takes TLS as well as plain text,
	// or with TLSRequired nothing else. Without the files, the certificate is self-signed.
	TLSCertFile, TLSKeyFile string
	TLSRequired             bool

	// HTTP is the HOST:PORT of /metrics and /healthz, which are off by default.
	// Pprof adds /debug/pprof/ there.
	HTTP  string
	Pprof bool

	// Console is the HOST:PORT of the console for browsers, which is off by default. Without access
	// control it must be on loopback, unless ConsolePublic is set. It answers to IP addresses,
	// localhost, its own and the broker's host, and ConsoleHosts, such as a proxy's name.
	Console       string
	ConsoleHosts  []string
	ConsolePublic bool

	// Logger receives the log of the broker and its store. By default nothing is logged.
	Logger *slog.Logger
}

// defaultSyncTimeout is RocketMQ's.
const defaultSyncTimeout = 5 * time.Second

// settings is a Config with its files read and its defaults filled in.
type settings struct {
	Config
	file   *brokerconf.Config // nil without a ConfigFile
	conf   brokerconf.Broker
	store  silo.Options
	topics []catalog.Topic
	tls    *tls.Config
	access *acl.Reloader // nil without an ACLFile

	certificate atomic.Pointer[tls.Certificate] // nil without a TLSCertFile
}

func (c Config) resolve() (*settings, error) {
	s := &settings{Config: c, conf: brokerconf.DefaultBroker()}
	s.Logger = cmp.Or(s.Logger, slog.New(slog.DiscardHandler))
	switch {
	case c.Dir == "":
		return nil, fault.Invalid("the broker needs a directory; set Dir")
	case c.Store != nil && c.ConfigFile != "":
		return nil, fault.Invalid("both Store and ConfigFile say how to open the store; give one")
	case c.Store != nil && (c.Store.ReadOnly || c.Store.Paused):
		return nil, fault.Invalid("a broker's store can be neither ReadOnly nor Paused")
	case c.Pprof && c.HTTP == "":
		return nil, fault.Invalid("pprof is served over HTTP; give an address for that too (--http)")
	case c.Store != nil:
		s.store = *c.Store
		if s.store.Replication.Role == silo.RoleReplica {
			s.conf.ID = 1
		}
	}
	for _, step := range []func() error{s.readConfigFile, s.readTopics, s.readCertificate, s.checkUsers, s.readAccess} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	s.store.Logger = cmp.Or(s.store.Logger, s.Logger)
	s.store.SyncTimeout = cmp.Or(s.store.SyncTimeout, defaultSyncTimeout)
	return s, nil
}

func (s *settings) readConfigFile() error {
	if s.ConfigFile == "" {
		return nil
	}
	file, err := brokerconf.Load(s.ConfigFile, s.Logger)
	if err != nil {
		return err
	}
	s.file, s.conf = file, file.Broker
	if s.conf.ACL {
		// RocketMQ ships its accounts beside broker.conf.
		s.ACLFile = cmp.Or(s.ACLFile, filepath.Dir(s.ConfigFile))
	}
	if line := file.StoreElsewhere(s.Dir); line != "" {
		s.Logger.Warn(line + " is overridden: the store is " + s.Dir)
	}
	s.store, err = file.Options(s.Dir, false)
	s.store.Replication = s.conf.Replication
	if s.conf.Controller != nil {
		err = errors.Join(err, file.CheckControllerFiles(s.Dir))
		for _, risk := range file.Risks() {
			s.Logger.Warn(risk)
		}
	}
	return errors.Join(file.Unserved, err, file.CheckTakeover(s.Dir, s.store.LogDirs))
}

// warnOverridden logs that a flag overrides a key, if the file sets that key.
func (s *settings) warnOverridden(key, by string) {
	if s.file != nil && s.file.Given(key) != "" {
		s.Logger.Warn(s.file.Given(key) + " is overridden " + by)
	}
}

// guarded reports whether clients need an account.
func (s *settings) guarded() bool { return s.ACLFile != "" || s.conf.Auth.Authenticate }

// checkUsers refuses RocketMQ's users before the store is opened, so that the directory stays as RocketMQ left it.
func (s *settings) checkUsers() error {
	dir := checkpoint.Dir{FS: vfs.OS, Path: s.Dir}
	if s.conf.Auth.Authenticate {
		return acl.CheckImported(dir)
	}
	if found, _ := vfs.Exists(dir.FS, dir.Join(checkpoint.AccountsFile)); found { // opening the store reports a bad directory
		s.Logger.Warn("the store has users of ACL 2.0, which are not in effect; to use them, give a broker.conf with authenticationEnabled=true and authorizationEnabled=true")
	}
	return nil
}

// readAccess loads the access control list, and warns of accounts that RocketMQ would admit and Silo will not.
func (s *settings) readAccess() (err error) {
	if s.ACLFile == "" {
		return nil
	}
	s.access, err = acl.NewReloader(s.ACLFile, s.Logger)
	if vfs.Missing(err) {
		return fmt.Errorf("%w; give --acl the file, or RocketMQ's conf directory", err)
	} else if err != nil {
		return err
	}
	if unread := acl.Unread(s.ACLFile); len(unread) > 0 {
		s.Logger.Warn(fmt.Sprintf("only %s is read, and not the acl directory beside it; to read both, give --acl %s", s.ACLFile, filepath.Dir(s.ACLFile)), "unread", unread)
	}
	return nil
}
