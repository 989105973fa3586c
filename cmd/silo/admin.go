package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/silo/silo/internal/cli/admin"
	"github.com/silo/silo/internal/server/brokerconf"
)

// adminApp is the state that the subcommands of silo admin share.
type adminApp struct {
	*app
	namesrv, broker, cluster string
	credentials              admin.Credentials
	credentialsPath, caPath  string
	tls, tlsInsecure         bool
	timeout                  time.Duration
	yes                      bool

	client *admin.Client // set while a subcommand runs
	// several is set if the command goes to more than one master, so that its tables name them.
	several bool
	// changing is set for a command that changes something. Its JSON has a line for each failure too.
	changing bool
	failed   bool // at some broker, or for some item
}

func (a *app) adminCommand() *cobra.Command {
	m := &adminApp{app: a}
	command := noun(&cobra.Command{
		Use:   "admin",
		Short: "Administer a running broker or cluster",
		Long: `Administer a running broker or cluster, over the ports that its clients use.

The brokers are found through the name server at 127.0.0.1:9876, or those in
NAMESRV_ADDR or --namesrv. A command goes to every master that it concerns, and
reports the outcome at each. If any has failed, the exit status is 1.

With access control, name an account in a --credentials file, which has the lines
"accessKey: NAME" and "secretKey: SECRET", or in SILO_ACCESS_KEY and SILO_SECRET_KEY.`,
		Example: `  silo admin cluster
  silo admin topic create orders --queues 8
  silo admin lag billing --namesrv 192.0.2.7:9876
  silo admin reset billing --topic orders --to 2h --dry-run
  silo admin tail orders --broker 192.0.2.7:10911 --tls-ca ca.pem --credentials tools.yml`,
	})
	flags := command.PersistentFlags()
	flags.StringVarP(&m.namesrv, "namesrv", "n", "", "the name servers' `HOST:PORT`, separated by commas or semicolons (default $NAMESRV_ADDR, or 127.0.0.1:9876)")
	flags.StringVarP(&m.broker, "broker", "b", "", "only the broker with this `NAME|HOST:PORT`; an address needs no name server")
	flags.StringVar(&m.cluster, "cluster", "", "only the brokers of the cluster with this `NAME`")
	flags.StringVar(&m.credentialsPath, "credentials", "", "read accessKey and secretKey from a YAML `FILE`, such as RocketMQ's conf/tools.yml")
	flags.StringVar(&m.credentials.AccessKey, "access-key", "", "the account's `NAME` (default $"+admin.AccessKeyVariable+")")
	flags.StringVar(&m.credentials.SecretKey, "secret-key", "", "the account's `SECRET`, which other users can see here (default $"+admin.SecretKeyVariable+")")
	flags.BoolVar(&m.tls, "tls", false, "use TLS, and trust the system's authorities")
	flags.StringVar(&m.caPath, "tls-ca", "", "use TLS, and trust the authorities in a PEM `FILE`")
	flags.BoolVar(&m.tlsInsecure, "tls-insecure", false, "use TLS, and accept any certificate, such as a broker's self-signed one")
	flags.DurationVar(&m.timeout, "timeout", 15*time.Second, "wait this `DURATION` for each answer")
	command.AddCommand(m.topicCommand(), m.groupCommand(), m.lagCommand(), m.membersCommand(), m.resetCommand(),
		m.sendCommand(), m.tailCommand(), m.searchCommand(), m.dlqCommand(), m.timerCommand(), m.transactionCommand(),
		m.clusterCommand(), m.replicationCommand(), m.failoverCommand(), m.configCommand())
	command.AddCommand(m.userCommand(), m.aclCommand())
	return command
}

// noun sets up a command that only holds others. Without this, cobra would answer a
// misspelled subcommand with the help text and exit status 0.
func noun(command *cobra.Command, verbs ...*cobra.Command) *cobra.Command {
	command.AddCommand(verbs...)
	command.SuggestionsMinimumDistance = 2
	command.RunE = func(command *cobra.Command, args []string) error {
		if len(args) == 0 {
			return command.Help()
		}
		if similar := command.SuggestionsFor(args[0]); len(similar) > 0 {
			return usagef("unknown command %q; did you mean %s?", args[0], strings.Join(similar, " or "))
		}
		return usagef("unknown command %q", args[0])
	}
	command.SetFlagErrorFunc(func(failed *cobra.Command, err error) error {
		if before := command.Flags().Args(); failed == command && len(before) > 0 {
			return command.RunE(command, before) // the flag belongs to the subcommand that was meant
		}
		return err
	})
	return command
}

// online sets up a subcommand that uses m.client. Its arguments are those that its Use names
// before any flag: NAME is required, [NAME] is optional, and either may end in "..." to repeat.
func (m *adminApp) online(command *cobra.Command, run func(ctx context.Context, args []string) error) *cobra.Command {
	command.Args = checkArguments
	command.ValidArgsFunction = cobra.NoFileCompletions
	command.RunE = func(command *cobra.Command, args []string) error {
		m.started = true
		_, m.changing = command.Annotations[changing]
		config, err := m.clientConfig()
		if err != nil {
			return err
		}
		m.client = admin.New(config)
		defer m.client.Close()
		if err = run(command.Context(), args); err == nil && m.failed {
			return exitStatus(exitFailed)
		}
		return err
	}
	return command
}

func checkArguments(command *cobra.Command, args []string) (err error) {
	usage, _, _ := strings.Cut(command.Use, " -")
	names := strings.Fields(usage)[1:]
	if len(args) < len(names) && !strings.HasPrefix(names[len(args)], "[") {
		return fmt.Errorf("%s is missing", strings.Trim(names[len(args)], "."))
	} else if len(args) > len(names) && !strings.Contains(usage, "...") {
		return fmt.Errorf("unexpected argument %q", args[len(names)])
	}
	for i, arg := range args {
		name := strings.Trim(names[min(i, len(names)-1)], "[.]")
		err = cmp.Or(err, checkValue(name, arg, name == "DIR"))
	}
	command.Flags().Visit(func(flag *pflag.Flag) {
		kind, _ := pflag.UnquoteUsage(flag)
		err = cmp.Or(err, checkValue("--"+flag.Name, flag.Value.String(), kind == "FILE" || flag.Name == "body"))
	})
	return err
}

// checkValue refuses a blank value, since an unset shell variable must not widen a command to
// all brokers or messages. Unless any bytes will do, it also refuses those that JSON would replace.
func checkValue(name, value string, anyBytes bool) error {
	switch {
	case value == "", !anyBytes && strings.TrimSpace(value) == "":
		return fmt.Errorf("%s is empty", name)
	case !anyBytes && !utf8.ValidString(value):
		return fmt.Errorf("%s is not UTF-8; check the encoding of the terminal or script", name)
	}
	return nil
}

// optional returns the argument of a command that takes one or none.
func optional(args []string) string {
	if len(args) == 0 {
		return ""
	}
	return args[0]
}

// changing is the annotation that changes gives a command.
const changing = "changing"

// changes marks a command that changes something.
func changes(command *cobra.Command) *cobra.Command {
	command.Annotations = map[string]string{changing: ""}
	return command
}

func (m *adminApp) clientConfig() (config admin.Config, err error) {
	config = admin.Config{Broker: m.broker, Cluster: m.cluster, Timeout: m.timeout, Warn: m.note}
	switch {
	case m.configPath != "":
		return config, usagef("silo admin reads no broker.conf; name the broker with --namesrv or --broker, and a cluster with --cluster")
	case m.timeout <= 0:
		return config, usagef("--timeout must be more than 0, such as 30s")
	case m.caPath != "" && m.tlsInsecure:
		return config, usagef("--tls-ca checks the certificate, and --tls-insecure does not; give one")
	case strings.Contains(m.broker, ":") && m.cluster != "":
		return config, usagef("--broker with an address names one broker, and can't be combined with --cluster")
	}
	if addrs, _ := brokerconf.ParseNameServers(m.broker); strings.Contains(m.broker, ":") && !slices.Equal(addrs, []string{m.broker}) {
		return config, usagef("--broker %q must be a broker's name, or one HOST:PORT such as 192.0.2.7:10911", m.broker)
	}
	list := cmp.Or(m.namesrv, strings.TrimSpace(os.Getenv("NAMESRV_ADDR")), "127.0.0.1:9876")
	if config.NameServers, err = brokerconf.ParseNameServers(list); err != nil {
		return config, usagef("the name servers %q, from --namesrv or NAMESRV_ADDR: %w", list, err)
	}
	if m.tls || m.caPath != "" || m.tlsInsecure {
		if config.TLS, err = admin.LoadTLS(m.caPath, m.tlsInsecure); err != nil {
			return config, err
		}
	}
	config.Credentials, err = m.account()
	return config, err
}

// account returns the credentials from the file, or else from the flags and the environment.
func (m *adminApp) account() (admin.Credentials, error) {
	if m.credentialsPath != "" && m.credentials != (admin.Credentials{}) {
		return admin.Credentials{}, usagef("--credentials has both keys, and can't be combined with --access-key or --secret-key")
	} else if m.credentialsPath != "" {
		return admin.ReadCredentials(m.credentialsPath)
	}
	who := admin.Credentials{
		AccessKey: cmp.Or(m.credentials.AccessKey, os.Getenv(admin.AccessKeyVariable)),
		SecretKey: cmp.Or(m.credentials.SecretKey, os.Getenv(admin.SecretKeyVariable)),
	}
	if (who.AccessKey == "") != (who.SecretKey == "") {
		return who, usagef("an account needs both keys: --access-key or %s, and --secret-key or %s", admin.AccessKeyVariable, admin.SecretKeyVariable)
	}
	return who, nil
}
