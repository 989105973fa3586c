package broker

import (
	"errors"
	"fmt"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/server/brokerconf"
)

// Reload reads [Config.ConfigFile], the access control list and the TLS certificate again, as
// SIGHUP makes `silo serve` do. If one of them is bad, its last good version stays in use, the
// others are still reloaded, and the cause is logged and returned. Keys that need a restart are
// logged. docs/configuration.md lists those that don't. After [Broker.Close], Reload returns
// [silo.ErrClosed].
func (b *Broker) Reload() error {
	b.reloading.Lock()
	defer b.reloading.Unlock()
	if b.closed {
		return fault.ErrClosed
	}
	s := b.settings
	var failures []error
	for _, part := range []struct {
		name   string
		given  bool
		reload func() error
	}{
		{"broker.conf", s.file != nil, b.reloadConfigFile},
		{"the access control list", s.access != nil, s.access.Reload},
		{"the TLS certificate", s.TLSCertFile != "", s.loadCertificate},
	} {
		if !part.given {
			continue
		}
		if err := part.reload(); err != nil {
			s.Logger.Error(part.name+" can't be reloaded, and the last good one stays in use", "error", err)
			failures = append(failures, fmt.Errorf("reloading %s: %w", part.name, err))
		} else {
			s.Logger.Info(part.name + " is reloaded")
		}
	}
	return errors.Join(failures...)
}

func (b *Broker) reloadConfigFile() error {
	s := b.settings
	file, err := brokerconf.LoadAgain(s.ConfigFile, s.Logger)
	if err != nil {
		return err
	}
	// A file with which the broker would not start counts as bad, so that the operator hears of it now.
	if _, err := file.Options(s.Dir, false); err != nil || file.Unserved != nil {
		return errors.Join(file.Unserved, err)
	}
	if err := b.current.Load().core.Reconfigure(file); err != nil {
		return err
	}
	b.reloaded = file
	return nil
}

// endReloads waits for a reload that is under way, and refuses later ones.
func (b *Broker) endReloads() {
	b.reloading.Lock()
	defer b.reloading.Unlock()
	b.closed = true
}
