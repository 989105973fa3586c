package brokerconf

import (
	"cmp"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/fault"
)

// This file has the keys of replication, and of membership of a cluster.

const maxNameServers = 32

func brokerRole(c *Config, s setting) error {
	choice, err := s.oneOf("ASYNC_MASTER", "SYNC_MASTER", "SLAVE")
	c.Broker.Replication.Role = map[string]silo.Role{"SYNC_MASTER": silo.RoleSyncMaster, "SLAVE": silo.RoleReplica}[choice]
	c.Broker.ServesReplicas, c.role = true, s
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

// addresses takes up to most of HOST:PORT.
func addresses(most int, example string, set func(*Config, []string)) rule {
	return func(c *Config, s setting) error {
		all := items(s.value)
		good := len(all) > 0 && len(all) <= most
		for _, address := range all {
			host, number, _ := net.SplitHostPort(address)
			_, notIP := netip.ParseAddr(host)
			n, err := strconv.ParseUint(number, 10, 16)
			good = good && err == nil && n > 0 && (notIP == nil || hostName.MatchString(host))
		}
		if !good {
			return s.want("HOST:PORT, such as " + example)
		}
		set(c, all)
		return nil
	}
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
		if n > 2 {
			c.Unserved = s.fail(fault.ErrUnsupported, "a sync master of Silo's waits for one replica, which makes two copies; set 2")
		}
	})(c, s)
}

// settleRole makes the keys agree with brokerRole. Only one line need change to
// promote a replica, so what belongs to the other role is dropped.
func (c *Config) settleRole() {
	b := &c.Broker
	if b.Replication.Role != silo.RoleReplica {
		b.ID, b.Replication.Master = 0, ""
		return
	}
	b.ID, b.ServesReplicas = cmp.Or(b.ID, 1), false
	c.pooled = false // as in RocketMQ: what a replica confirms must outlive its process
	if b.Replication.Master == "" && len(b.NameServers) == 0 {
		c.Unserved = c.role.fail(fault.ErrInvalid, "a replica must find its master; set namesrvAddr, or haMasterAddress")
	}
}
