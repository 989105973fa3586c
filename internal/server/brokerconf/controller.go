package brokerconf

import (
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/store/checkpoint"
	"github.com/silo/silo/internal/store/replication"
)

// Controller holds the settings of a broker in controller mode.
type Controller struct {
	Addrs []string
	// The broker sends a heartbeat each Interval, and asks to be taken for dead after Timeout without one.
	Interval, Timeout time.Duration
	Priority          int // the lower wins a tie
	Policy            replication.Policy

	Learner, FromLastFile bool
	// NotFirst keeps the broker from standing in its group's first election.
	NotFirst bool
}

const maxControllers = 9

// The timings are shorter than RocketMQ's, which a JVM's pauses have to fit into.
func defaultController() *Controller {
	return &Controller{
		Interval: 500 * time.Millisecond, Timeout: 3 * time.Second, Priority: math.MaxInt32,
		Policy: replication.Policy{MinCopies: 1, MaxLag: 2 * time.Second},
	}
}

func enablesController(settings []setting) bool {
	return slices.ContainsFunc(settings, func(s setting) bool { return s.key == "enableControllerMode" && strings.EqualFold(s.value, "true") })
}

// controllerKeys take the place of any other rule for these keys in controller mode.
var controllerKeys = map[string]rule{
	"controllerAddr": func(c *Config, s setting) error {
		if c.Broker.Controller.Addrs = addresses(s.value, maxControllers); c.Broker.Controller.Addrs == nil {
			return s.want(fmt.Sprintf("up to %d of HOST:PORT, such as 192.0.2.1:9878;192.0.2.2:9878;192.0.2.3:9878", maxControllers))
		}
		return nil
	},
	"brokerHeartbeatInterval":         milliseconds(func(c *Config, d time.Duration) { c.Broker.Controller.Interval = d }),
	"controllerHeartBeatTimeoutMills": milliseconds(func(c *Config, d time.Duration) { c.Broker.Controller.Timeout = d }),
	"haMaxTimeSlaveNotCatchup":        milliseconds(func(c *Config, d time.Duration) { c.Broker.Controller.Policy.MaxLag = d }),
	"brokerElectionPriority":          number(math.MaxInt32, func(c *Config, n int64) { c.Broker.Controller.Priority = int(n) }),
	"asyncLearner":                    flag(func(c *Config, on bool) { c.Broker.Controller.Learner = on }),
	"syncFromLastFile":                flag(func(c *Config, on bool) { c.Broker.Controller.FromLastFile = on }),

	"allAckInSyncStateSet": flag(func(*Config, bool) {}), // see resolveCopies
	"inSyncReplicas":       count("copies", func(c *Config, n int) { c.copies = n }),
	"minInSyncReplicas":    count("copies", func(c *Config, n int) { c.Broker.Controller.Policy.MinCopies = n }),

	"storePathEpochFile": path(func(*Config, setting) {}), "storePathBrokerIdentity": path(func(*Config, setting) {}), // see checkControllerFiles

	"brokerId":        readTogether, // the controller assigns it
	"haMasterAddress": func(c *Config, s setting) error { c.notHonoured(s, "the controller names the master"); return nil },
}

// resolveController makes the other keys agree with controller mode.
func (c *Config) resolveController() error {
	b, controller := &c.Broker, c.Broker.Controller
	if len(controller.Addrs) == 0 {
		return c.given["enableControllerMode"].fail(fault.ErrInvalid, "the broker must find its controllers; set controllerAddr, such as 127.0.0.1:9878")
	}
	// A file that is written for RocketMQ may set the interval alone, and rely on RocketMQ's timeout.
	if s, given := c.given["controllerHeartBeatTimeoutMills"]; !given {
		controller.Timeout = max(controller.Timeout, 3*controller.Interval)
	} else if controller.Timeout < 2*controller.Interval {
		return s.want(fmt.Sprintf("at least twice brokerHeartbeatInterval, which is %d, or a late heartbeat deposes the master", controller.Interval.Milliseconds()))
	}
	// RocketMQ's examples say SLAVE on every broker, together with brokerId=-1.
	controller.NotFirst = controller.Learner || b.Replication.Role == silo.RoleReplica && !strings.HasPrefix(c.given["brokerId"].value, "-")
	b.Replication.Role, b.ServesReplicas = silo.RoleReplica, false // until it is elected
	c.pooled = false                                               // data that a broker has confirmed must survive a crash of its process
	c.resolveCopies()
	return nil
}

// resolveCopies waits for the whole in-sync set, unless the file asks for less.
func (c *Config) resolveCopies() {
	all := c.given["allAckInSyncStateSet"].value
	if strings.EqualFold(all, "false") || all == "" && c.copies > 0 {
		c.Broker.Controller.Policy.Copies = max(c.copies, 1)
	}
}

// Risks describes what a broker in controller mode can lose with these settings.
func (c *Config) Risks() (risks []string) {
	policy := c.Broker.Controller.Policy
	if policy.Copies > 0 {
		risks = append(risks, fmt.Sprintf("a send is acknowledged when %d of the group's brokers have it (allAckInSyncStateSet, inSyncReplicas), "+
			"so a failover to another one loses it; set allAckInSyncStateSet=true to prevent that", max(policy.Copies, policy.MinCopies)))
	} else if policy.MinCopies == 1 {
		risks = append(risks, "a master whose replicas have all left the in-sync set acknowledges sends alone, and losing its disk then loses them; "+
			"set minInSyncReplicas=2 to refuse such sends")
	}
	if c.store.Flush != silo.FlushSync {
		risks = append(risks, "with ASYNC_FLUSH a power cut can lose acknowledged messages, if the broker that it hits is elected next; set flushDiskType=SYNC_FLUSH to prevent that")
	}
	if c.Broker.Controller.FromLastFile {
		risks = append(risks, "with syncFromLastFile an empty replica copies only the master's last segment, so its election loses older messages, timers and transactions; "+
			"remove that key before the replica's first start to prevent that")
	}
	return risks
}

// CheckControllerFiles refuses an identity or epochs that are kept outside the store in dir.
func (c *Config) CheckControllerFiles(dir string) error {
	for key, name := range map[string]string{"storePathEpochFile": checkpoint.EpochFile, "storePathBrokerIdentity": checkpoint.IdentityFile} {
		s, given := c.given[key]
		parent := filepath.Dir(s.value)
		if given && (filepath.Base(s.value) != name || !sameDir(parent, dir) && parent != filepath.Clean(c.rootDir.value)) {
			return s.fail(fault.ErrUnsupported, fmt.Sprintf("Silo keeps that file with the log that it describes; move it to %s, and remove this line", filepath.Join(dir, name)))
		}
	}
	return nil
}
