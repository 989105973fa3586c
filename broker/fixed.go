package broker

import (
	"fmt"
	"strings"
	"time"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/server/brokerconf"
	"github.com/silo/silo/internal/store/engine"
)

// fixedSettings returns the values of the settings that can't change while the broker runs, by their keys in broker.conf.
func (b *Broker) fixedSettings(store *engine.Engine) map[string]string {
	s, options, sizes := b.settings, store.Options(), store.State().Sizes
	flush := "ASYNC_FLUSH"
	if s.store.Flush == silo.FlushSync {
		flush = "SYNC_FLUSH"
	}
	var levels []string
	for _, delay := range options.DelayLevels {
		levels = append(levels, levelText(delay))
	}
	values := map[string]any{
		"brokerName": s.conf.Name, "brokerClusterName": s.conf.Cluster,
		"brokerId": s.conf.ID, "brokerRole": brokerconf.RoleName(s.store.Replication.Role), "namesrvAddr": b.NamesrvAddr(),
		"brokerIP1": b.ports.storeHost.Addr(), "listenPort": addrOf(b.ports.broker).Port(),
		"aclEnable": s.ACLFile != "", "authenticationEnabled": s.conf.Auth.Authenticate, "authorizationEnabled": s.conf.Auth.Authorize,

		"storePathRootDir": s.Dir, "flushDiskType": flush, "transientStorePoolEnable": s.store.Flush == silo.FlushBuffered,
		"syncFlushTimeout": s.store.SyncTimeout.Milliseconds(), "messageDelayLevel": strings.Join(levels, " "), "maxMessageSize": options.MaxBodyBytes,
		"mappedFileSizeCommitLog": sizes.Segment, "mappedFileSizeConsumeQueue": sizes.QueueFile,
		"maxHashSlotNum": sizes.Index.Slots, "maxIndexNum": sizes.Index.Entries,
	}
	if c := s.conf.Controller; c != nil {
		delete(values, "brokerId") // these two change
		delete(values, "brokerRole")
		values["enableControllerMode"], values["controllerAddr"] = true, strings.Join(c.Addrs, ";")
		values["brokerHeartbeatInterval"], values["controllerHeartBeatTimeoutMills"] = c.Interval.Milliseconds(), c.Timeout.Milliseconds()
		values["allAckInSyncStateSet"], values["minInSyncReplicas"] = c.Policy.Copies == 0, c.Policy.MinCopies
		values["haMaxTimeSlaveNotCatchup"] = c.Policy.MaxLag.Milliseconds()
	}
	texts := map[string]string{}
	for key, value := range values {
		texts[key] = fmt.Sprint(value)
	}
	return texts
}

func levelText(delay time.Duration) string {
	for _, unit := range []string{"h", "m", "s"} {
		if size, _ := time.ParseDuration("1" + unit); delay >= size && delay%size == 0 {
			return fmt.Sprint(int64(delay/size), unit)
		}
	}
	return delay.String()
}
