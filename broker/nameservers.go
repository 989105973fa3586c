package broker

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/server/acl"
	"github.com/silo/silo/internal/server/brokerconf"
)

// RocketMQ's environment variables.
const (
	namesrvVariable = "NAMESRV_ADDR"
	zoneVariable    = "ROCKETMQ_ZONE"
	homeVariable    = "ROCKETMQ_HOME"
)

// lookupTimeout bounds the lookup of all name servers' names at the start.
const lookupTimeout = 2 * time.Second

// readEnvironment completes a broker.conf. Shells often have these variables for
// the sake of clients, so a bad value is no reason to stop.
func (s *settings) readEnvironment(getenv func(string) string) error {
	if s.file == nil {
		return nil
	}
	s.conf.Zone = strings.TrimSpace(getenv(zoneVariable))
	if list := strings.TrimSpace(getenv(namesrvVariable)); list != "" && len(s.conf.NameServers) == 0 {
		var err error
		if s.conf.NameServers, err = brokerconf.ParseNameServers(list); err != nil {
			s.Logger.Warn(namesrvVariable+" is ignored", "value", list, "error", err)
		}
	}
	if home := getenv(homeVariable); home != "" && s.conf.ACL {
		if conf := filepath.Join(home, "conf"); acl.HasFiles(conf) && !sameFile(conf, s.ACLFile) && !sameFile(conf, filepath.Dir(s.ACLFile)) {
			s.Logger.Warn(fmt.Sprintf("the accounts come from %s, and not from %s as in RocketMQ; to use those, add --acl %[2]s", s.ACLFile, conf))
		}
	}
	if r := s.conf.Replication; r.Role == silo.RoleReplica && r.Master == "" && len(s.conf.NameServers) == 0 && s.conf.Controller == nil {
		return fault.Invalid("%s: a replica must find its master; set namesrvAddr, or haMasterAddress", s.file.Given("brokerRole"))
	}
	return nil
}

func sameFile(a, b string) bool {
	first, errFirst := os.Stat(a)
	second, errSecond := os.Stat(b)
	return errFirst == nil && errSecond == nil && os.SameFile(first, second)
}

// chooseNameServers leaves the broker's own name server out of those to register
// with, and logs what is likely to be wrong with the others.
func (s *settings) chooseNameServers(ctx context.Context, p ports) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	var others []string
	for _, address := range s.conf.NameServers {
		ips := lookUp(ctx, address)
		if slices.Contains(others, address) || p.namesrv != nil && reaches(ips, portOf(address), addrOf(p.namesrv)) {
			continue
		}
		others = append(others, address)
		switch local := slices.ContainsFunc(ips, isLocal); {
		case !local && p.storeHost.Addr().IsLoopback():
			s.Logger.Warn(fmt.Sprintf("the broker registers as %s with a name server on another host, and clients there can't reach it; "+
				"set brokerIP1 (or --listen and --advertise) to an address of this machine that they can reach", p.advertised), "namesrv", address)
		case local && s.NamesrvListen == "":
			s.Logger.Info(fmt.Sprintf("namesrvAddr names this machine, and Silo runs no name server at %s unless you add --namesrv-listen %[1]s", address))
		}
	}
	s.conf.NameServers = others
}

// lookUp returns the addresses that dialling a HOST:PORT leads to.
func lookUp(ctx context.Context, address string) []netip.Addr {
	host, _, _ := net.SplitHostPort(address)
	ips, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", host) // registering reports the error
	for i, ip := range ips {
		ips[i] = ip.Unmap()
		if ips[i].IsUnspecified() {
			ips[i] = netip.MustParseAddr(loopback)
		}
	}
	return ips
}

func reaches(ips []netip.Addr, port int, listener netip.AddrPort) bool {
	return port == int(listener.Port()) && slices.ContainsFunc(ips, func(ip netip.Addr) bool {
		return ip == listener.Addr() || listener.Addr().IsUnspecified() && isLocal(ip)
	})
}

// isLocal reports whether an address is one of this machine's.
func isLocal(ip netip.Addr) bool {
	own, _ := net.InterfaceAddrs() // a sandbox may refuse this, and then only loopback is known
	return ip.IsLoopback() || slices.ContainsFunc(own, func(addr net.Addr) bool {
		network, ok := addr.(*net.IPNet)
		return ok && network.IP.Equal(ip.AsSlice())
	})
}
