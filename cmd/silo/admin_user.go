package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/silo/silo/internal/cli/admin"
	"github.com/silo/silo/internal/cli/display"
	"github.com/silo/silo/internal/server/acl"
	"github.com/silo/silo/internal/server/remoting/wire"
	"github.com/silo/silo/internal/store/checkpoint"
	"github.com/silo/silo/internal/vfs"
)

func (m *adminApp) userCommand() *cobra.Command {
	return noun(&cobra.Command{Use: "user", Aliases: []string{"users"}, Short: "List, show, create, change, delete and import the users of ACL 2.0"},
		m.userListCommand(), m.userShowCommand(), m.userCreateCommand(), m.userChangeCommand(), m.userDeleteCommand(), m.userImportCommand())
}

// users returns the users of each master, without their passwords.
func (m *adminApp) users(ctx context.Context) ([]placed[acl.User], error) {
	lists, err := gather(ctx, m, "", func(b admin.Broker) ([]acl.User, error) { return m.client.Users(ctx, b) })
	users := flatten(lists)
	for i := range users {
		users[i].value.Password = ""
	}
	return users, err
}

// user returns one user from each master that has it.
func (m *adminApp) user(ctx context.Context, name string) ([]placed[acl.User], error) {
	users, err := m.users(ctx)
	users = slices.DeleteFunc(users, func(u placed[acl.User]) bool { return u.value.Name != name })
	if err == nil && len(users) == 0 && m.failed {
		return nil, nowhereElse("user")
	} else if err == nil && len(users) == 0 {
		return nil, fmt.Errorf("there is no user %q\nto see the users, run: silo admin user list", name)
	}
	return users, err
}

// changeUser makes a change at each of the brokers, and prints each outcome. what is "the user" or "entries of".
func (m *adminApp) changeUser(brokers []admin.Broker, outcome, what, name string, change func(admin.Broker) error) {
	for _, answer := range admin.Each(brokers, func(b admin.Broker) (any, error) { return nil, change(b) }) {
		switch {
		case answer.Err != nil:
			m.fail(answer.From, answer.Err)
		case m.json:
			_ = m.printAt(answer.From, outcomeJSON{Outcome: outcome, User: name}) // the last flush returns the error
		default:
			m.printf("%s: %s %s %s", answer.From.Label(), outcome, what, display.Escape(name))
		}
	}
}

func (m *adminApp) userListCommand() *cobra.Command {
	command := &cobra.Command{Use: "list", Short: "List the users", Example: "  silo admin user list"}
	filter := command.Flags().String("filter", "", "only names that contain this `TEXT`, in any letter case")
	return m.online(command, func(ctx context.Context, _ []string) error {
		users, err := m.users(ctx)
		if err != nil {
			return err
		}
		users = slices.DeleteFunc(users, func(u placed[acl.User]) bool {
			return !strings.Contains(strings.ToLower(u.value.Name), strings.ToLower(*filter))
		})
		return listing[acl.User]{
			columns: []display.Column{left("USER"), left("TYPE"), left("ENABLED"), right("ENTRIES")},
			cells: func(u acl.User) []string {
				return []string{u.Name, u.Type, yesNo(u.Status != acl.Disabled), number(len(entriesOf(u)))}
			},
			none: "no users", key: func(u acl.User) string { return u.Name },
		}.print(m, users)
	})
}

func (m *adminApp) userShowCommand() *cobra.Command {
	command := &cobra.Command{Use: "show USER", Short: "Show a user and its policies, but not its password", Example: "  silo admin user show billing"}
	return m.online(command, func(ctx context.Context, args []string) error {
		found, err := m.user(ctx, args[0])
		for _, at := range found {
			if u := at.value; m.json {
				err = errors.Join(err, m.printAt(at.broker, u))
			} else {
				fields := [][2]string{{"user", u.Name}, {"type", u.Type}, {"enabled", yesNo(u.Status != acl.Disabled)}}
				err = errors.Join(err, m.printDetail(at.broker, fields), entryListing.printPart(m, entriesOf(u)))
			}
		}
		return err
	})
}

// userFlags adds the flags for a user's settings. The function returns those that were given,
// and with ask a password from the terminal if no file was.
func userFlags(command *cobra.Command) func(ctx context.Context, name string, ask bool) (acl.User, error) {
	flags := command.Flags()
	path := flags.String("password-file", "", "read the password from a `FILE`, or with - from standard input")
	super := flags.Bool("super", false, "make it a super user, who may do anything; undo that with --super=false")
	enabled := flags.Bool("enabled", true, "let it sign in; turn that off with --enabled=false")
	return func(ctx context.Context, name string, ask bool) (u acl.User, err error) {
		u.Name = name
		if flags.Changed("super") {
			u.Type = map[bool]string{true: acl.Super, false: acl.Normal}[*super]
		}
		if flags.Changed("enabled") {
			u.Status = map[bool]string{true: acl.Enabled, false: acl.Disabled}[*enabled]
		}
		switch {
		case *path == "-" && !display.IsTerminal(os.Stdin):
			u.Password, err = admin.ReadPassword("/dev/stdin")
		case *path != "" && *path != "-":
			u.Password, err = admin.ReadPassword(*path)
		case ask || *path == "-":
			u.Password, err = askPassword(ctx)
		}
		return u, err
	}
}

// askPassword has it typed twice, without an echo.
func askPassword(ctx context.Context) (string, error) {
	terminal := int(os.Stdin.Fd())
	before, err := term.GetState(terminal)
	if err != nil {
		return "", usagef("there is no terminal to ask for the password on; give --password-file FILE, or - for standard input")
	}
	defer term.Restore(terminal, before) //nolint:errcheck // it is for an interrupt, which ends the command anyway
	var typed [2][]byte
	for i, prompt := range []string{"New password: ", "The same again: "} {
		fmt.Fprint(os.Stderr, prompt)
		typed[i], err = interruptible(ctx, func() ([]byte, error) { return term.ReadPassword(terminal) })
		fmt.Fprintln(os.Stderr)
		if err != nil {
			return "", err
		}
	}
	if !slices.Equal(typed[0], typed[1]) || strings.TrimSpace(string(typed[0])) == "" {
		return "", errors.New("nothing was changed, since the two passwords differ or are blank")
	}
	return string(typed[0]), nil
}

func (m *adminApp) userCreateCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "create USER",
		Short: "Create a user",
		Long: `Create a user on every master, or on those that --broker or --cluster chooses. It
asks for the password, unless --password-file has it. A user that is not a super
user may do nothing until silo admin acl create allows it.`,
		Example: `  silo admin user create billing
  silo admin user create operator --super --password-file secret.txt`,
	}
	settings := userFlags(command)
	return m.online(changes(command), func(ctx context.Context, args []string) error {
		u, err := settings(ctx, args[0], true)
		if err != nil {
			return err
		}
		masters, err := m.masters(ctx)
		m.changeUser(masters, "created", "the user", u.Name, func(b admin.Broker) error { return m.client.PutUser(ctx, b, wire.CreateUser, u) })
		return err
	})
}

func (m *adminApp) userChangeCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "change USER",
		Short: "Change a user's password, type or status",
		Long:  "Change the settings whose flags are given, on each master that has the user.",
		Example: `  silo admin user change billing --ask-password
  silo admin user change billing --enabled=false`,
	}
	settings := userFlags(command)
	ask := command.Flags().Bool("ask-password", false, "ask for a new password on the terminal")
	return m.online(changes(command), func(ctx context.Context, args []string) error {
		u, err := settings(ctx, args[0], *ask)
		if err != nil {
			return err
		} else if u.Password+u.Type+u.Status == "" {
			return usagef("nothing to change; give a setting, such as --ask-password or --enabled=false")
		}
		found, err := m.user(ctx, u.Name)
		m.changeUser(brokersOf(found), "changed", "the user", u.Name, func(b admin.Broker) error { return m.client.PutUser(ctx, b, wire.UpdateUser, u) })
		return err
	})
}

func (m *adminApp) userDeleteCommand() *cobra.Command {
	command := &cobra.Command{Use: "delete USER", Short: "Delete a user and its policies", Example: "  silo admin user delete billing"}
	return m.online(m.destructive(command), func(ctx context.Context, args []string) error {
		name := args[0]
		found, err := m.user(ctx, name)
		if err != nil {
			return err
		}
		if err := m.confirm(ctx, "delete the user %s and its policies on %s, which then refuses its clients", name, labels(brokersOf(found))); err != nil {
			return err
		}
		m.changeUser(brokersOf(found), "deleted", "the user", name, func(b admin.Broker) error { return m.client.DeleteUser(ctx, b, name) })
		return nil
	})
}

type importJSON struct {
	Outcome string `json:"outcome"`
	Path    string `json:"path"`
	Users   int    `json:"users"`
	Entries int    `json:"entries"`
}

func (m *adminApp) userImportCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "import DIR",
		Short: "Copy a running broker's users and policies into a store's directory",
		Long: `Copy all users, passwords and policies of a running broker to DIR/silo/accounts.json,
where silo serve reads them. RocketMQ keeps them in RocksDB, which Silo can't read.

Run it while RocketMQ still serves DIR, with a super user's credentials, and as the
system user that will run Silo. Then stop RocketMQ, and start Silo. Either all are
imported, or none. If a user or policy changes in between, import again.`,
		Example: "  silo admin user import ~/store --broker 127.0.0.1:10911 --credentials tools.yml",
	}
	m.online(m.destructive(command), func(ctx context.Context, args []string) error {
		dir := checkpoint.Dir{FS: vfs.OS, Path: args[0]}
		if info, err := os.Stat(dir.Path); err != nil || !info.IsDir() {
			return fmt.Errorf("%s is not a directory; name the store, which is storePathRootDir in broker.conf, or make the directory for a new one", dir.Path)
		}
		if holder, err := dir.Holder(); err != nil {
			return err
		} else if holder.Silo && holder.Running {
			return fmt.Errorf("Silo is running on %s, and would not read the import; stop it first", dir.Path) //nolint:staticcheck // a name
		}
		masters, err := m.masters(ctx)
		if err != nil {
			return err
		} else if m.several {
			return usagef("each broker has users of its own; choose one of %s with --broker", labels(masters))
		}
		return m.importUsers(ctx, masters[0], dir)
	})
	command.ValidArgsFunction = cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs)
	return command
}

func (m *adminApp) importUsers(ctx context.Context, from admin.Broker, dir checkpoint.Dir) error {
	result := importJSON{Outcome: "imported", Path: dir.Join(checkpoint.AccountsFile)}
	if found, err := vfs.Exists(dir.FS, result.Path); err != nil {
		return err
	} else if found {
		if err := m.confirm(ctx, "replace the users and policies in %s by those of %s", result.Path, from); err != nil {
			return err
		}
	}
	users, err := m.client.Export(ctx, from)
	if err == nil {
		err = acl.Import(dir, users)
	}
	if err != nil {
		return fmt.Errorf("nothing was imported from %s: %w", from, err)
	}
	for _, u := range users {
		result.Users, result.Entries = result.Users+1, result.Entries+len(entriesOf(u))
	}
	if m.json {
		return m.printAt(from, result)
	}
	m.printf("imported %s to %s; entries of policies: %d", display.Count(result.Users, "user"), result.Path, result.Entries)
	return nil
}
