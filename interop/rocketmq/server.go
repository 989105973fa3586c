package rocketmq

import (
	"context"
	"fmt"
	"maps"
	"net"
	"path/filepath"
	"strconv"
)

const (
	loopback     = "127.0.0.1"
	serverDriver = "silo.ServerDriver"
)

// A NameServer is RocketMQ's name server in a JVM of its own.
type NameServer struct {
	Addr string // on 127.0.0.1
	jvm  *jvm
}

// StartNameServer returns once the name server listens, on a free port unless
// listenPort is set. The caller must call Stop or Kill. The JVM is also killed
// when ctx ends.
func StartNameServer(ctx context.Context, config Config) (*NameServer, error) {
	port, err := choosePort(config.Settings)
	if err != nil {
		return nil, err
	}
	j, err := startServer(ctx, serverDriver, "nameServer", config, Settings{}, Settings{"listenPort": strconv.Itoa(port), "bindAddress": loopback})
	if err != nil {
		return nil, err
	}
	return &NameServer{Addr: address(port), jvm: j}, nil
}

// Stop shuts the name server down cleanly and ends the JVM.
func (s *NameServer) Stop() error { return s.jvm.stop() }

// Kill sends SIGKILL and waits for the JVM to end. After Stop or Kill it does nothing.
func (s *NameServer) Kill() { s.jvm.kill() }

// Pid returns the JVM's process id.
func (s *NameServer) Pid() int { return s.jvm.cmd.Process.Pid }

// A Broker is RocketMQ's broker in a JVM of its own. The methods of Store reach
// its store directly, and Stop and Kill end the whole broker.
type Broker struct {
	*Store
	Addr            string // for clients, on 127.0.0.1
	ReplicationAddr string // for replicas
}

// StartBroker returns once a broker serves the store in dir, and has
// registered with the name servers of the setting namesrvAddr, which must be running.
// It takes free ports unless listenPort is set. The caller must call Stop or
// Kill. The JVM is also killed when ctx ends.
//
// With enableControllerMode and controllerAddr, the broker registers only once it has a role.
// Start it after the controllers have a leader, or it waits five seconds before it asks again.
func StartBroker(ctx context.Context, dir string, config Config) (*Broker, error) {
	return startBroker(ctx, serverDriver, "broker", dir, config, nil)
}

// HasSettledSet reports whether a master in controller mode has that many brokers in its in-sync set,
// and will keep them unless they fail. RocketMQ can drop a healthy replica just after it has joined.
func (b *Broker) HasSettledSet(members int) (bool, error) {
	return call[bool](b.jvm, request{Op: "hasSettledSet", Count: members})
}

// StartStandalone is like StartBroker, but the broker's JVM also runs a name server
// for it, which saves starting a second JVM. It returns that server's address too.
func StartStandalone(ctx context.Context, dir string, config Config) (_ *Broker, namesrvAddr string, err error) {
	port, err := FreePort()
	if err != nil {
		return nil, "", err
	}
	broker, err := startBroker(ctx, serverDriver, "standalone", dir, config, Settings{"namesrvAddr": address(port)})
	return broker, address(port), err
}

// startBroker adds the settings of pinned to those that the caller can't change.
func startBroker(ctx context.Context, mainClass, op, dir string, config Config, pinned Settings) (*Broker, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	port, err := choosePort(config.Settings)
	if err != nil {
		return nil, err
	}
	defaults := Settings{
		"brokerName":         "broker-a",
		"storePathCommitLog": filepath.Join(dir, "commitlog"),
		// A full or slow test machine must not expire or refuse messages.
		"cleanFileForciblyEnable":     "false",
		"osPageCacheBusyTimeOutMills": "60000",
		"syncFlushTimeout":            "60000",
		"brokerFastFailureEnable":     "false",
	}
	if config.JVMFlags == nil {
		// A thread of 5.5.0 spins until this interval has first passed, which by default costs ten seconds of CPU time.
		defaults["transactionMetricFlushInterval"] = "1000"
	}
	fixed := Settings{
		"storePathRootDir": dir,
		"listenPort":       strconv.Itoa(port),
		"haListenPort":     strconv.Itoa(port + replicationPortShift),
		"bindAddress":      loopback, "brokerIP1": loopback, "brokerIP2": loopback,
		// The start-up code overwrites the system property with this key.
		"rmqAddressServerDomain": loopback, "fetchNamesrvAddrByAddressServer": "false",
		"fetchControllerAddrByDnsLookup": "false",
	}
	maps.Copy(fixed, pinned)
	j, err := startServer(ctx, mainClass, op, config, defaults, fixed)
	if err != nil {
		return nil, err
	}
	return &Broker{Store: &Store{j}, Addr: address(port), ReplicationAddr: address(port + replicationPortShift)}, nil
}

// startServer lays the caller's settings over defaults, and refuses those that contradict fixed.
func startServer(ctx context.Context, mainClass, op string, config Config, defaults, fixed Settings) (*jvm, error) {
	if !config.Version.hasServers() {
		return nil, fmt.Errorf("there are no servers of RocketMQ %q; use one of %v", config.Version, ServerVersions())
	}
	settings := maps.Clone(defaults)
	maps.Copy(settings, config.Settings)
	for key, value := range fixed {
		if given, ok := settings[key]; ok && given != value {
			return nil, fmt.Errorf("the setting %s is %s, and must be %s; leave it out", key, given, value)
		}
		settings[key] = value
	}
	j, err := startJVM(ctx, config.Version, config.JVMFlags, mainClass)
	if err != nil {
		return nil, err
	}
	if _, err := call[bool](j, request{Op: op, Settings: settings}); err != nil {
		j.kill()
		return nil, err
	}
	return j, nil
}

func address(port int) string { return net.JoinHostPort(loopback, strconv.Itoa(port)) }
