package main

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/silo/silo"
	"github.com/silo/silo/broker"
	"github.com/silo/silo/internal/cli/display"
	"github.com/silo/silo/internal/notify"
	"github.com/silo/silo/internal/server/brokerconf"
	"github.com/silo/silo/internal/store/engine"
)

func (a *app) serveCommand() *cobra.Command {
	var config broker.Config
	var verbose bool
	command := &cobra.Command{
		Use:   "serve DIR",
		Short: "Run a broker and a name server for RocketMQ's clients",
		Long: `Run a broker and a name server on the store in DIR, which is created if missing,
until SIGINT or SIGTERM. Give clients the name server's address. RocketMQ 5's gRPC
clients take the same address as their endpoints, and need no proxy.

Without --config, a message is on the disk when its send is answered, and nothing
expires. With it, RocketMQ's defaults apply: async flush, and expiry after 72 hours.
SIGHUP reads that file, the access control list and the TLS certificate again.

Both listen on 127.0.0.1, unless a flag or brokerIP1 says otherwise. With a --config
that has no namesrvAddr, the broker also registers at NAMESRV_ADDR, if that is set.`,
		Example: `  silo serve ./data --topic orders
  silo serve ~/store --config broker.conf
  silo serve ./data --listen 0.0.0.0:10911 --namesrv-listen 0.0.0.0:9876 --advertise 192.0.2.7 --acl plain_acl.yml`,
	}
	flags := command.Flags()
	flags.StringVar(&config.Listen, "listen", "", "the broker's `HOST:PORT` (default 127.0.0.1:10911)")
	flags.StringVar(&config.NamesrvListen, "namesrv-listen", "", "the name server's `HOST:PORT` (default 127.0.0.1:9876)")
	flags.StringVar(&config.GRPCListen, "grpc-listen", "", "also serve gRPC at `HOST:PORT`, for clients that are set to the proxy's port 8081")
	flags.StringVar(&config.Advertise, "advertise", "", "the `HOST[:PORT]` at which clients reach the broker, if not that of --listen")
	flags.StringSliceVar(&config.Topics, "topic", nil, "create a topic `NAME[:QUEUES][:TYPE]` unless it exists, with 4 queues by default; a TYPE such as FIFO applies to an existing one too; can be repeated")
	flags.StringVar(&config.ACLFile, "acl", "", "check every request against a plain_acl.yml `FILE`, or the accounts in RocketMQ's conf directory")
	flags.StringVar(&config.TLSCertFile, "tls-cert", "", "the certificate for TLS, in a PEM `FILE` (default: a self-signed one)")
	flags.StringVar(&config.TLSKeyFile, "tls-key", "", "the certificate's key, in a PEM `FILE`")
	flags.BoolVar(&config.TLSRequired, "tls-required", false, "refuse connections without TLS")
	flags.StringVar(&config.HTTP, "http", "", "serve /metrics and /healthz at `HOST:PORT`")
	flags.BoolVar(&config.Pprof, "pprof", false, "serve /debug/pprof/ there too")
	flags.StringVar(&config.Console, "console", "", "serve the console for browsers at `HOST:PORT`")
	flags.StringSliceVar(&config.ConsoleHosts, "console-host", nil, "a further `NAME` by which browsers reach the console, such as a proxy's; can be repeated")
	flags.BoolVar(&config.ConsolePublic, "console-public", false, "let the console listen beyond loopback without an ACL, so that whoever can reach it may do anything")
	flags.BoolVarP(&verbose, "verbose", "v", false, "log each refused request and closed connection")
	return a.onStore(command, 0, func(ctx context.Context, _ []string) error {
		config.Dir, config.ConfigFile, config.Logger = a.dir, a.configPath, a.serverLogger(verbose)
		if a.configPath == "" {
			config.Listen, config.NamesrvListen = cmp.Or(config.Listen, "127.0.0.1:10911"), cmp.Or(config.NamesrvListen, "127.0.0.1:9876")
		}
		return a.serve(ctx, config)
	})
}

// serverLogger returns a logger with timestamps, since a server's log is read much later.
func (a *app) serverLogger(verbose bool) *slog.Logger {
	options := new(slog.HandlerOptions)
	if verbose {
		options.Level = slog.LevelDebug
	}
	if a.json {
		return slog.New(slog.NewJSONHandler(os.Stderr, options))
	}
	return slog.New(slog.NewTextHandler(os.Stderr, options))
}

func (a *app) serve(ctx context.Context, config broker.Config) error {
	hangups := catchHangups(config.Logger)
	b, err := broker.Start(brokerconf.WithEnvironment(ctx, os.Getenv), config)
	if err != nil {
		return err
	}
	if err = a.printServing(b); err == nil {
		err = a.flush()
	}
	if errors.Is(err, syscall.EPIPE) {
		config.Logger.Warn("nobody reads standard output; the broker goes on", "namesrv", b.NamesrvAddr(), "broker", b.Addr())
		a.out.Reset(io.Discard) // otherwise the final flush would return the error again
		err = nil
	}
	if err == nil {
		go tuneGC(ctx)
		reloadOnHangups(ctx, b, hangups)
	}
	if err = errors.Join(err, b.Close()); err == nil {
		config.Logger.Info("stopped cleanly")
	}
	return err
}

// catchHangups keeps SIGHUP and a closed output pipe from killing the process. This lasts until the
// process exits, so it also covers shutdown. A SIGHUP during recovery waits in the bell.
func catchHangups(logger *slog.Logger) notify.Bell {
	signal.Ignore(syscall.SIGPIPE)
	hangups, bell := make(chan os.Signal, 1), notify.NewBell()
	signal.Notify(hangups, syscall.SIGHUP)
	go func() {
		for range hangups {
			logger.Info("SIGHUP asks for a reload of the files of --config, --acl and --tls-cert")
			bell.Ring()
		}
	}()
	return bell
}

// reloadOnHangups returns when ctx ends.
func reloadOnHangups(ctx context.Context, b *broker.Broker, hangups notify.Bell) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-hangups:
			_ = b.Reload() // it logs its errors
		}
	}
}

func (a *app) printServing(b *broker.Broker) error {
	report, stats := b.Store().Recovery(), b.Store().Stats()
	if a.json {
		return a.printJSON(struct {
			Namesrv string    `json:"namesrvAddr"`
			Broker  string    `json:"brokerAddr"`
			GRPC    string    `json:"grpcAddr"`
			HA      string    `json:"haAddr"`
			HTTP    string    `json:"httpAddr"`
			Console string    `json:"consoleUrl"`
			Exit    silo.Exit `json:"exit"`
		}{b.NamesrvAddr(), b.Addr(), b.GRPCAddr(), b.ReplicationAddr(), b.HTTPAddr(), b.ConsoleURL(), report.Exit})
	}
	switch elapsed := report.Elapsed.Round(100 * time.Microsecond); report.Exit {
	case silo.ExitNew:
		a.printf("Made a new store in %s.", a.dir)
	case silo.ExitClean:
		a.printf("Opened %s in %v. It was closed cleanly, and holds %s.", a.dir, elapsed, display.Count(stats.Messages, "message"))
	default:
		a.printf("Recovered %s from a crash in %v. It holds %s.", a.dir, elapsed, display.Count(stats.Messages, "message"))
	}
	for _, f := range report.Findings {
		a.printf("  %s", f.Summary)
	}
	a.printf("Name server: %s (give this to clients)", b.NamesrvAddr())
	a.printf("Broker:      %s", b.Addr())
	if b.ReplicationAddr() != "" {
		a.printf("Replication: %s", b.ReplicationAddr())
	}
	if engine.Of(b.Store()).Controlled() {
		a.printf("Role:        given by its controller (to see it, run: silo admin failover status)")
	}
	if b.HTTPAddr() != "" {
		a.printf("Metrics:     http://%s/metrics", b.HTTPAddr())
	}
	if b.ConsoleURL() != "" {
		a.printf("Console:     %s", b.ConsoleURL())
	}
	a.printf("gRPC:        %s (give this to RocketMQ 5's gRPC clients as their endpoints)", b.GRPCAddr())
	return nil
}
