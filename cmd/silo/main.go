// Command silo reads, writes, checks and recovers a message store in RocketMQ's format.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/cli/display"
)

// The exit statuses.
const (
	exitOK      = 0
	exitFailed  = 1
	exitUsage   = 2
	exitDamaged = 3
)

// An exitStatus ends a command that has already printed its error.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

// A usageError is a mistake on the command line that cobra can't detect.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

func main() {
	abortOnCrash()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal kills
	a := &app{out: bufio.NewWriterSize(os.Stdout, 64<<10), console: display.NewConsole(os.Stderr)}
	command, err := a.rootCommand().ExecuteContextC(ctx)
	os.Exit(a.finish(ctx, command, err))
}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "silo",
		Short: "A message store that keeps RocketMQ's files",
		Long: `Silo reads, writes, checks and recovers a message store in RocketMQ's format.
DIR is the store's directory, the one that holds commitlog/.

Commands that only read are safe on the directory of a running or crashed broker.
"silo admin" takes no DIR, and works on a running broker or cluster.

Exit status: 0 fine, 1 failed or refused, 2 wrong usage, 3 the store needs
recovery or repair, or a backup is damaged or has a gap.`,
		Example: `  silo put data --topic orders --key order-17 --body hello
  silo get data --topic orders
  silo verify ~/store --config broker.conf
  silo backup ~/store /mnt/backup
  silo admin lag`,
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.PersistentFlags().StringVarP(&a.configPath, "config", "c", "", "read settings from a broker.conf `FILE`")
	root.PersistentFlags().BoolVar(&a.json, "json", false, "print JSON Lines")
	root.AddCommand(a.serveCommand(), a.controllerCommand(), a.putCommand(), a.getCommand(), a.queryCommand(), a.dumpCommand(),
		a.queuesCommand(), a.groupsCommand(), a.statsCommand(), a.verifyCommand(), a.recoverCommand(), a.repairCommand(),
		a.backupCommand(), a.backupsCommand(), a.restoreCommand(), a.benchCommand(), a.adminCommand())
	return root
}

// release is set by the linker, for builds whose version Go can't tell: see docs/install.md.
var release string

func version() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

// finish flushes the output, prints the error if there is one, and returns the exit status.
func (a *app) finish(ctx context.Context, command *cobra.Command, err error) int {
	a.console.EndProgress()
	if flushErr := a.flush(); flushErr != nil && !errors.Is(err, flushErr) {
		a.console.Note("can't print: %v", flushErr)
		if err == nil {
			return exitFailed
		}
	}
	if err == nil {
		return exitOK
	}
	// An error before the command started can only be cobra's, about the command line.
	if _, ok := errors.AsType[usageError](err); ok || !a.started {
		fmt.Fprintf(os.Stderr, "silo: %s\nUsage: %s\nRun '%s --help' for more.\n",
			strings.TrimSpace(err.Error()), usageLine(command), command.CommandPath())
		return exitUsage
	}
	a.explain(ctx, err)
	if errors.Is(err, silo.ErrLocked) {
		a.explainLock(command.Name())
	}
	if status, ok := errors.AsType[exitStatus](err); ok {
		return int(status)
	}
	if damage, ok := errors.AsType[*silo.CorruptionError](err); ok {
		a.console.Note("next, run: %s", a.commandLine(damage.Cure))
		return exitDamaged
	}
	if backupIsFaulty(err) {
		return exitDamaged
	}
	return exitFailed
}

// explain prints an error's lines. Each joined error gets a line, so that none hides
// another: the user must learn if the store could not be closed after an interrupt.
func (a *app) explain(ctx context.Context, err error) {
	text := err.Error()
	if ctx.Err() != nil && errors.Is(err, context.Canceled) {
		text = strings.NewReplacer(ctx.Err().Error(), "interrupted", context.Cause(ctx).Error(), "interrupted").Replace(text)
	}
	status, printed := errors.AsType[exitStatus](err)
	for line := range strings.SplitSeq(strings.TrimSuffix(text, "\n"), "\n") {
		if !printed || line != status.Error() {
			a.console.Note("%s", line)
		}
	}
}

func usageLine(command *cobra.Command) string {
	if !command.HasParent() {
		return "silo COMMAND DIR [flags]"
	}
	return command.UseLine()
}
