package brokerconf

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/fault"
)

// This file has the keys for replication and cluster membership.

const maxNameServers = 32

var wantedNameServers = fmt.Sprintf("up to %d of HOST:PORT, such as 192.0.2.7:9876;192.0.2.8:9876", maxNameServers)

func brokerRole(c *Config, s setting) error {
	choice, err := s.oneOf("ASYNC_MASTER", "SYNC_MASTER", "SLAVE")
	c.Broker.Replication.Role = map[string]silo.Role{"SYNC_MASTER": silo.RoleSyncMaster, "SLAVE": silo.RoleReplica}[choice]
	c.Broker.ServesReplicas = true
	return err
}

func port(set func(*Config, uint16)) rule {
	return func(c *Config, s setting) error {
		n, err := strconv.ParseUint(s.value, 10, 16)
		if err != nil {
			return s.want("a port number up to 65535")
		}
		set(c, uint16(n))
		return nil
	}
}

func items(value string) []string {
	return strings.FieldsFunc(value, func(c rune) bool { return strings.ContainsRune(";, \t", c) })
}

// addresses splits a list of HOST:PORT. It returns nil if the list is empty, invalid or longer than limit.
func addresses(list string, limit int) []string {
	all := items(list)
	if len(all) == 0 || len(all) > limit {
		return nil
	}
	for _, address := range all {
		host, number, _ := net.SplitHostPort(address)
		_, notIP := netip.ParseAddr(host)
		if n, err := strconv.ParseUint(number, 10, 16); err != nil || n == 0 || notIP != nil && !hostName.MatchString(host) {
			return nil
		}
	}
	return all
}

// ParseNameServers reads a list such as that of namesrvAddr.
func ParseNameServers(list string) ([]string, error) {
	if all := addresses(list, maxNameServers); all != nil {
		return all, nil
	}
	return nil, fault.Invalid("the value must be %s", wantedNameServers)
}

func nameServers(c *Config, s setting) error {
	if c.Broker.NameServers = addresses(s.value, maxNameServers); c.Broker.NameServers == nil {
		return s.want(wantedNameServers)
	}
	return nil
}

func masterAddress(c *Config, s setting) error {
	all := addresses(s.value, 1)
	if all == nil {
		return s.want("one HOST:PORT, such as 192.0.2.7:10912")
	}
	c.Broker.Replication.Master = all[0]
	return nil
}

func allowedReplicas(c *Config, s setting) error {
	for _, item := range items(s.value) {
		prefix, err := netip.ParsePrefix(item)
		if ip, notIP := netip.ParseAddr(item); notIP == nil {
			prefix, err = ip.Unmap().Prefix(ip.Unmap().BitLen())
		}
		if err != nil {
			return s.want("IP addresses or networks, such as 192.0.2.7, 198.51.100.0/24")
		}
		c.Broker.Replication.Allow = append(c.Broker.Replication.Allow, prefix)
	}
	return nil
}

func inSyncReplicas(c *Config, s setting) error {
	return count("copies", func(c *Config, n int) {
		c.copies = n
		if n > 2 {
			c.Unserved = errors.Join(c.Unserved, s.fail(fault.ErrUnsupported, "Silo's sync master waits for one replica, which makes two copies; set 2"))
		}
	})(c, s)
}

// resolveRole makes the other keys agree with brokerRole. It drops the settings of
// the other role, so that promoting a replica takes a change of only one line.
func (c *Config) resolveRole() {
	b := &c.Broker
	if b.Replication.Role == silo.RoleSyncMaster && c.copies == 1 {
		c.notHonoured(c.given["inSyncReplicas"], "a sync master always waits for one replica; set brokerRole=ASYNC_MASTER to wait for none")
	}
	if b.Replication.Role != silo.RoleReplica {
		b.ID, b.Replication.Master = 0, ""
		return
	}
	b.ID, b.ServesReplicas = cmp.Or(b.ID, 1), false
	c.pooled = false // as in RocketMQ: data that a replica has confirmed must survive a crash of its process
}

var roleNames = map[silo.Role]string{silo.RoleMaster: "ASYNC_MASTER", silo.RoleSyncMaster: "SYNC_MASTER", silo.RoleReplica: "SLAVE"}

// RoleName returns a role as brokerRole spells it.
func RoleName(role silo.Role) string { return roleNames[role] }
