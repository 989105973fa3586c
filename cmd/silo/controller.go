package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/silo/silo/internal/server/controller"
	"github.com/silo/silo/internal/server/remoting"
	"github.com/silo/silo/internal/server/web"
	"github.com/silo/silo/internal/test/hooks"
)

func (a *app) controllerCommand() *cobra.Command {
	var config controller.Config
	var allow []string
	var httpAddress string
	var resetPeers, verbose bool
	command := &cobra.Command{
		Use:   "controller DIR",
		Short: "Run a controller, which replaces a master that fails",
		Long: `Run a controller for Silo's and RocketMQ's brokers, until SIGINT or SIGTERM. It keeps
its state in DIR, which is created if missing, and must not be a message store.
Give the brokers enableControllerMode=true, and every controller in controllerAddr.

One controller needs no flag. Three survive the loss of one: give each the same
--peers. They form their cluster once all of them run.

It has no passwords, and trusts whoever can connect: this host, the hosts of
--peers, and those of --allow.`,
		Example: `  silo controller ./controller
  silo controller ./controller --listen 10.0.0.1:9878 --peers 10.0.0.1:9878,10.0.0.2:9878,10.0.0.3:9878 --allow 10.0.1.0/24`,
	}
	flags := command.Flags()
	flags.StringVar(&config.Listen, "listen", controller.DefaultListen, "the `HOST:PORT` for brokers, tools and the other controllers")
	flags.StringSliceVar(&config.Peers, "peers", nil, "the `HOST:PORT,...` of all controllers, this one included")
	flags.StringSliceVar(&allow, "allow", nil, "take brokers and tools from each `ADDRESS[/BITS],...` too")
	flags.StringVar(&httpAddress, "http", "", "serve /metrics and /healthz at `HOST:PORT`")
	flags.BoolVar(&resetPeers, "reset-peers", false, "make DIR a cluster of its own and exit, when most controllers are lost for good; it may lack their last decisions")
	flags.BoolVarP(&verbose, "verbose", "v", false, "log each refused request and closed connection, and all that raft says")
	a.onStore(command, 0, func(ctx context.Context, _ []string) (err error) {
		if a.configPath != "" {
			return usagef("a controller takes no --config; its flags are all that it needs")
		}
		if flags.Changed("peers") && len(config.Peers) == 0 {
			return usagef("--peers is empty") // an unset shell variable must not start a cluster of one
		}
		for i, peer := range config.Peers {
			config.Peers[i] = strings.TrimSpace(peer)
		}
		if config.Allow, err = parseNetworks(allow); err != nil {
			return err
		}
		config.Dir, config.Logger = a.dir, a.serverLogger(verbose)
		if resetPeers {
			return a.resetPeers(config)
		}
		return a.runController(ctx, config, httpAddress)
	})
	onStore := command.Args
	command.Args = func(command *cobra.Command, args []string) error {
		if len(args) == 0 || args[0] == "" {
			return errors.New("DIR, the controller's directory, is missing")
		}
		return onStore(command, args)
	}
	return command
}

func parseNetworks(texts []string) ([]netip.Prefix, error) {
	var networks []netip.Prefix
	for _, text := range texts {
		text = strings.TrimSpace(text)
		network, err := netip.ParsePrefix(text)
		if ip, ipErr := netip.ParseAddr(text); ipErr == nil {
			network, err = ip.Unmap().Prefix(ip.Unmap().BitLen())
		}
		if err != nil {
			return nil, usagef("%q in --allow is neither an address such as 10.0.0.7 nor a network such as 10.0.0.0/24", text)
		}
		networks = append(networks, network)
	}
	return networks, nil
}

func (a *app) resetPeers(config controller.Config) error {
	if err := controller.ResetPeers(config.Dir, config.Logger); err != nil {
		return err
	}
	if a.json {
		return a.printJSON(struct {
			Members int `json:"members"`
		}{1})
	}
	a.printf("%s is now a cluster of one controller. Start it without --reset-peers, and its peers on empty directories.", a.dir)
	return nil
}

func (a *app) runController(ctx context.Context, config controller.Config, httpAddress string) (err error) {
	signal.Ignore(syscall.SIGPIPE, syscall.SIGHUP) // it has nothing to reload
	var httpListener net.Listener
	if httpAddress != "" {
		if httpListener, err = hooks.Net(ctx).Listen(ctx, httpAddress); err != nil {
			return fmt.Errorf("the controller can't serve HTTP; choose another address with --http: %w", err)
		}
		defer func() { _ = httpListener.Close() }() // in case it is never served
		httpAddress = httpListener.Addr().String()
	}
	c, err := remoting.StartController(ctx, config)
	if err != nil {
		return err
	}
	if httpListener != nil {
		defer web.ServeController(c.Controller, httpListener, config.Logger)()
	}
	if err = a.printController(c, httpAddress); errors.Is(err, syscall.EPIPE) {
		config.Logger.Warn("nobody reads standard output; the controller goes on", "controller", c.Addr())
		a.out.Reset(io.Discard) // otherwise the final flush would return the error again
		err = nil
	}
	if err == nil {
		select {
		case <-ctx.Done():
			c.HandOver(context.WithoutCancel(ctx))
		case <-c.Done():
		}
	}
	if err = errors.Join(err, c.Err(), c.Close()); err == nil {
		config.Logger.Info("stopped cleanly")
	}
	return err
}

func (a *app) printController(c *remoting.Controller, httpAddress string) error {
	peers := c.Status().Peers
	if a.json {
		return errors.Join(a.printJSON(struct {
			Controller string   `json:"controllerAddr"`
			Peers      []string `json:"peers"`
			HTTP       string   `json:"httpAddr"`
		}{c.Addr(), append([]string{}, peers...), httpAddress}), a.flush())
	}
	a.printf("Controller: %s", c.Addr())
	if len(peers) > 0 {
		a.printf("Peers:      %s (give this to brokers as controllerAddr)", strings.Join(peers, ";"))
	}
	if httpAddress != "" {
		a.printf("Metrics:    http://%s/metrics", httpAddress)
	}
	return a.flush()
}
