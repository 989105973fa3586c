package main

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/silo/silo/internal/cli/admin"
	"github.com/silo/silo/internal/cli/display"
	"github.com/silo/silo/internal/server/api"
	"github.com/silo/silo/internal/server/brokerconf"
	"github.com/silo/silo/internal/server/core"
)

func (m *adminApp) configCommand() *cobra.Command {
	return noun(&cobra.Command{
		Use:   "config",
		Short: "Show and change the settings of running brokers",
		Long: `Show and change settings by their keys in broker.conf. Each broker has its own, so
these commands go to replicas too. To choose one broker, give --broker its address.`,
	}, m.configShowCommand(), m.configSetCommand(), m.configResetCommand())
}

func (m *adminApp) configShowCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "show [KEY...]",
		Short: "Show the settings in effect",
		Long: `Show the settings in effect, and whether they can change without a restart. SOURCE is
request, file, default, or startup: a flag, the store's own files, or the default.`,
		Example: `  silo admin config show
  silo admin config show fileReservedTime deleteWhen --json`,
	}
	return m.online(command, func(ctx context.Context, keys []string) error {
		brokers, err := m.client.Brokers(ctx)
		if err != nil {
			return err
		}
		for _, answer := range callEach(ctx, m, brokers, api.ShowSettings, struct{}{}) {
			if err := m.printSettings(answer.broker, answer.value, keys); err != nil {
				return err
			}
		}
		return nil
	})
}

// printSettings prints those of the keys, or all if there are none.
func (m *adminApp) printSettings(b admin.Broker, all core.Settings, keys []string) error {
	var shown []placed[brokerconf.Setting]
	for _, s := range all.Settings {
		if len(keys) == 0 || slices.Contains(keys, s.Key) {
			shown = append(shown, placed[brokerconf.Setting]{b, s})
		}
	}
	if !m.json && len(shown) > 0 {
		if err := m.endTable(); err != nil {
			return err
		}
		m.printf("%s", b)
	}
	if err := settingListing.print(m, shown); err != nil {
		return err
	}
	for _, key := range keys {
		if !slices.ContainsFunc(all.Settings, func(s brokerconf.Setting) bool { return s.Key == key }) {
			m.failed = true
			m.note("%s shows no setting %q; to see the keys, run: silo admin config show", b, key)
		}
	}
	if len(all.AwaitingRestart) > 0 {
		m.note("%s: these keys have changed in broker.conf, and need a restart: %s", b, strings.Join(all.AwaitingRestart, ", "))
	}
	return nil
}

var settingListing = listing[brokerconf.Setting]{
	columns: []display.Column{left("KEY"), left("CAN CHANGE"), left("SOURCE"), left("VALUE")},
	cells: func(s brokerconf.Setting) []string {
		value := orDash(s.Value)
		if o := s.Override; o != nil {
			value += "  (set by " + o.By + ", " + timestamp(o.Millis) + ")"
		}
		return []string{s.Key, yesNo(s.Changeable), s.Source, value}
	},
}

func (m *adminApp) configSetCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "set KEY=VALUE...",
		Short: "Change settings without a restart",
		Long: `Change settings at once. Each broker makes all of the changes or none, and keeps them
across restarts, until that key is edited in its broker.conf or is reset.
A change of retention can delete messages, so it asks first.`,
		Example: `  silo admin config set autoCreateTopicEnable=false
  silo admin config set fileReservedTime=168 deleteWhen='04;16' --yes`,
	}
	return m.online(m.destructive(command), func(ctx context.Context, args []string) error {
		values := map[string]string{}
		for _, arg := range args {
			key, value, found := strings.Cut(arg, "=")
			if _, repeated := values[key]; !found || repeated {
				return usagef("%q: give each key once, as KEY=VALUE", arg)
			}
			values[key] = value
		}
		return m.changeSettings(ctx, "set "+strings.Join(args, " "), core.SettingsChange{Set: values})
	})
}

func (m *adminApp) configResetCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "reset KEY...",
		Short:   "Go back to the value in broker.conf, or to the default",
		Example: "  silo admin config reset brokerPermission",
	}
	return m.online(m.destructive(command), func(ctx context.Context, keys []string) error {
		return m.changeSettings(ctx, "reset "+strings.Join(keys, ", "), core.SettingsChange{Reset: keys})
	})
}

// changeSettings prints each broker's outcome. what describes the change for the question.
func (m *adminApp) changeSettings(ctx context.Context, what string, change core.SettingsChange) error {
	brokers, err := m.client.Brokers(ctx)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(slices.AppendSeq(slices.Clone(change.Reset), maps.Keys(change.Set)), brokerconf.GovernsRetention) {
		if err := m.confirm(ctx, "%s on %s; messages that the new retention does not keep can be deleted within seconds", what, display.Count(int64(len(brokers)), "broker")); err != nil {
			return err
		}
	}
	for _, answer := range callEach(ctx, m, brokers, api.ChangeSettings, change) {
		b, changed := answer.broker, answer.value.Changed
		if m.json {
			_ = m.printJoined(brokerJSON{b.Name, b.Addr}, outcomeJSON{Outcome: "changed"}, answer.value) // the last flush returns the error
			continue
		}
		for _, s := range changed {
			m.printf("%s: changed %s from %s to %s", b, s.Key, orDash(s.From), orDash(s.To))
		}
		if len(changed) == 0 {
			m.printf("%s: the settings have these values already", b)
		}
	}
	return nil
}
