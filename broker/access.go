package broker

import (
	"context"
	"fmt"
	"os"
	"sync"
	"sync/atomic"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/acl"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/remoting"
)

// access is the access control list as its file last held it.
type access struct {
	path string // "" for none
	list atomic.Pointer[acl.List]

	mu   sync.Mutex
	read os.FileInfo
}

// reload reports whether the file had changed.
func (a *access) reload() (bool, error) {
	if a.path == "" {
		return false, nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	info, err := os.Stat(a.path)
	if err != nil {
		return false, fmt.Errorf("can't read the access control list: %w", err)
	}
	if a.read != nil && os.SameFile(a.read, info) && a.read.ModTime().Equal(info.ModTime()) && a.read.Size() == info.Size() {
		return false, nil
	}
	list, err := acl.Load(a.path)
	if err != nil {
		return false, err
	}
	a.list.Store(list)
	a.read = info
	return true, nil
}

func (b *Broker) reloadAccess(context.Context) error {
	changed, err := b.access.reload()
	if changed {
		b.settings.Logger.Info("the access control list has changed", "file", b.access.path)
	}
	return err
}

// admin says why a request may not change the cluster.
func (a *access) admin(r *remoting.Request) error {
	account, err := a.list.Load().Authenticate(r)
	if err != nil {
		return err
	}
	return account.Admin()
}

// mayRead says why an account may not see a record that it has named by its offset.
func mayRead(account *acl.Account, r silo.Record) error {
	topic := r.Queue.Topic
	if bound := r.Property(record.PropertyRealTopic); bound != "" && record.HoldsOthers(topic) {
		topic = bound
	}
	return account.Topic(topic, acl.Subscribe)
}
