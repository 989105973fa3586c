package acl

import (
	"log/slog"
	"sync"
	"sync/atomic"
)

// Reloader holds the last good list that a file or a directory has had. The nil
// Reloader stands for no access control. It is safe for concurrent use.
type Reloader struct {
	path      string
	logger    *slog.Logger
	list      atomic.Pointer[Plain]
	reloading sync.Mutex
}

// NewReloader loads the list of a file or a directory.
func NewReloader(path string, logger *slog.Logger) (*Reloader, error) {
	r := &Reloader{path: path, logger: logger}
	if err := r.Reload(); err != nil {
		return nil, err
	}
	return r, nil
}

// List returns the current list.
func (r *Reloader) List() *Plain {
	if r == nil {
		return nil
	}
	return r.list.Load()
}

// Reload replaces the list if a file has changed, and logs the new list's warnings.
// After an error the list stays as it was.
func (r *Reloader) Reload() error {
	if r == nil {
		return nil
	}
	r.reloading.Lock()
	defer r.reloading.Unlock()
	last := r.List()
	list, err := load(r.path, last)
	if err != nil || list == last {
		return err
	}
	if last != nil {
		r.logger.Info("the access control list has changed", "file", r.path)
	}
	r.list.Store(list)
	for _, warning := range list.warnings {
		r.logger.Warn(warning.Error())
	}
	return nil
}
