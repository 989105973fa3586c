package cluster

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/server/remoting/wire"
	"github.com/silo/silo/internal/store/checkpoint"
	"github.com/silo/silo/internal/vfs"
)

// A broker's id is in brokerIdentity, as cluster#name#id. While the broker claims an id,
// that is in brokerIdentity-temp, followed by # and a code that lets it repeat the claim.
const (
	claimFile        = checkpoint.IdentityFile + "-temp"
	maxIdentityBytes = 4096
)

// readIdentity returns an id of 0 if the file does not exist.
func (m *Member) readIdentity(dir checkpoint.Dir, name string) (id int64, code string, err error) {
	path := dir.Join(name)
	data, err := vfs.ReadFile(dir.FS, path, maxIdentityBytes)
	if err != nil {
		return 0, "", vfs.IgnoreMissing(err)
	}
	parts := append(strings.SplitN(strings.TrimSpace(strings.TrimPrefix(string(data), "\ufeff")), "#", 4), "", "", "")
	switch id, err = strconv.ParseInt(parts[2], 10, 64); {
	case err != nil || id < 1:
		return 0, "", fault.Invalid("%s is damaged: it must hold CLUSTER#NAME#ID; remove it, and the broker joins its group under a new id", path)
	case parts[0] != m.Broker.Cluster || parts[1] != m.Broker.Name:
		return 0, "", fault.Invalid("%s says that the store belongs to %q in the cluster %q, and the broker is %s in %s; set brokerName and brokerClusterName to match",
			path, parts[1], parts[0], m.Broker.Name, m.Broker.Cluster)
	}
	return id, parts[3], nil
}

// loadIdentity sets the broker's id, if it has one that it may keep.
func (m *Member) loadIdentity() error {
	store := m.running.Load().Store
	dir := store.Dir()
	id, _, err := m.readIdentity(dir, checkpoint.IdentityFile)
	if store.Enlisted() {
		m.id.Store(id)
		return err
	}
	// The controller may have that id in the in-sync set, and would elect this empty log.
	if id > 0 {
		m.Logger.Warn("the store has an identity and no log, so its disk was lost or emptied; it joins its group under a new id, and can be elected once it has caught up", "oldId", id)
	}
	if err := errors.Join(vfs.Remove(dir.FS, dir.Join(checkpoint.IdentityFile)), vfs.Remove(dir.FS, dir.Join(claimFile)), dir.FS.SyncDir(dir.Path)); err != nil {
		return err
	}
	return store.Enlist()
}

// claimID gets an id from the controller, and saves it.
func (m *Member) claimID(ctx context.Context) error {
	dir := m.running.Load().Store.Dir()
	id, code, err := m.readIdentity(dir, claimFile)
	if err != nil || id == 0 { // a claim that can't be read only wastes an id
		answer, err := m.call(ctx, m.request(wire.NextBrokerID))
		if err != nil {
			return err
		}
		next := answer.Fields.Get("nextBrokerId")
		if id, err = strconv.ParseInt(next, 10, 64); err != nil || id < 1 {
			return fmt.Errorf("the controller offers %.20q as a broker id; check that controllerAddr names a controller", next)
		}
		code = fmt.Sprint(m.Addr, ";", time.Now().UnixMilli())
		if err := vfs.Replace(dir.FS, dir.Join(claimFile), fmt.Appendf(nil, "%s#%s#%d#%s", m.Broker.Cluster, m.Broker.Name, id, code)); err != nil {
			return err
		}
	}
	_, err = m.call(ctx, m.request(wire.ApplyBrokerID, wire.Int("appliedBrokerId", id), wire.Text("registerCheckCode", code)))
	if hasCode(err, wire.BrokerIDTaken) {
		return errors.Join(errUnsettled, vfs.Remove(dir.FS, dir.Join(claimFile)))
	} else if err != nil {
		return err
	}
	if err := vfs.Replace(dir.FS, dir.Join(checkpoint.IdentityFile), fmt.Appendf(nil, "%s#%s#%d", m.Broker.Cluster, m.Broker.Name, id)); err != nil {
		return err
	}
	m.id.Store(id)
	m.Logger.Info("the controller has given the broker its id", "brokerId", id)
	return vfs.Remove(dir.FS, dir.Join(claimFile))
}

// newControllerCure is for a controller that has lost the group's state, or never had it.
const newControllerCure = "check controllerAddr; to move a group to a new controller, stop its replicas and then its master, remove " + checkpoint.IdentityFile + " and " +
	checkpoint.EpochFile + " from each, and start the last master first"

// register tells the controller where the broker is, after getting an id if it has none.
func (m *Member) register(ctx context.Context) error {
	if m.id.Load() == 0 {
		if err := m.claimID(ctx); err != nil {
			return err
		}
	}
	if err := m.checkForTwin(ctx); err != nil {
		return err
	}
	id := m.id.Load()
	_, err := m.call(ctx, m.request(wire.RegisterAtController, wire.Int("brokerId", id), wire.Text("brokerAddress", m.Addr)))
	if hasCode(err, wire.BrokerNotRegistered) {
		return fmt.Errorf("the controller does not know broker %d of %s; if its metadata was cleaned, remove %s and start again; otherwise %s",
			id, m.Broker.Name, checkpoint.IdentityFile, newControllerCure)
	}
	return err
}

// checkForTwin returns an error if the broker's id is alive at another address. What one of
// two brokers with the same id has confirmed, the other may lack when it is elected.
func (m *Member) checkForTwin(ctx context.Context) error {
	asked := time.Now()
	alive, err := m.liveBrokers(ctx)
	addr := alive[m.id.Load()]
	switch {
	case err != nil || addr == "" || addr == m.Addr:
		return err
	case m.twinSince.IsZero():
		m.twinSince = time.Now()
	case asked.Sub(m.twinSince) > 2*m.Broker.Controller.Timeout:
		// A broker that has only moved would have timed out at its old address by now.
		m.barred = m.twinError(addr)
		return m.barred
	}
	return fmt.Errorf("the controller still has this broker's id alive at %s; the broker waits for that to time out", addr)
}

// yieldToTwin leaves the group, because a broker at addr has registered with this one's id since.
func (m *Member) yieldToTwin(ctx context.Context, addr string) error {
	m.barred = m.twinError(addr)
	m.controllers.setBeating(false)
	return errors.Join(m.barred, m.reopen(ctx, nil))
}

func (m *Member) twinError(addr string) error {
	return fmt.Errorf("the broker at %s has this one's id, %d; if one directory is a copy of the other, remove %s from the copy, and restart both; if this broker has only moved from there, restart it",
		addr, m.id.Load(), checkpoint.IdentityFile)
}

func hasCode(err error, code wire.Code) bool {
	refusal, ok := errors.AsType[*wire.Error](err)
	return ok && refusal.Code == code
}
