package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/silo/silo/internal/cli/display"
)

// destructive adds the flag of a command that calls confirm.
func (m *adminApp) destructive(command *cobra.Command) *cobra.Command {
	command.Flags().BoolVarP(&m.yes, "yes", "y", false, "don't ask first")
	return changes(command)
}

// confirm says what the command is about to do, and returns an error unless the user agrees.
func (m *adminApp) confirm(ctx context.Context, format string, args ...any) error {
	m.note("this will "+format, args...)
	switch {
	case m.yes:
		return nil
	case !display.IsTerminal(os.Stdin) || !display.IsTerminal(os.Stderr):
		return errors.New("nothing was changed, since there is no terminal to ask on; to go ahead, add --yes")
	}
	fmt.Fprint(os.Stderr, "Go ahead? [y/N] ")
	line, err := interruptible(ctx, func() (string, error) { return bufio.NewReader(os.Stdin).ReadString('\n') })
	if err != nil { // Ctrl-C or Ctrl-D
		fmt.Fprintln(os.Stderr)
	} else if answer := strings.ToLower(strings.TrimSpace(line)); answer == "y" || answer == "yes" {
		return nil
	}
	return errors.New("nothing was changed")
}

// interruptible returns early if ctx ends. The read itself then lasts until the process exits.
func interruptible[T any](ctx context.Context, read func() (T, error)) (none T, _ error) {
	var value T
	ended := make(chan error, 1)
	go func() {
		var err error
		value, err = read()
		ended <- err
	}()
	select {
	case err := <-ended:
		return value, err
	case <-ctx.Done():
		return none, ctx.Err()
	}
}
