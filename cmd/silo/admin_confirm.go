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
	typed := make(chan string, 1)
	go func() { // a read can't be interrupted, and ends with the process
		line, _ := bufio.NewReader(os.Stdin).ReadString('\n') // the end of the input is a no
		typed <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case answer := <-typed:
		if answer == "y" || answer == "yes" {
			return nil
		}
	case <-ctx.Done():
		fmt.Fprintln(os.Stderr)
	}
	return errors.New("nothing was changed")
}
