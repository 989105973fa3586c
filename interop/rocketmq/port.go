package rocketmq

import (
	"errors"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
)

// A broker derives two more ports from listenPort, so the kernel can't choose
// for it. The candidates lie below those that the kernel hands out.
const (
	fastPortShift        = -2
	claimPortShift       = -1
	replicationPortShift = 1

	firstPort, portBlocks, portsPerBlock = 20_002, 3_000, 4
)

// A process listens on the spare port of each block that it has taken, until it ends. So no
// other test takes the block while its server is starting, or is down.
var claims struct {
	sync.Mutex
	listeners []net.Listener
}

// FreePort returns a listenPort for a server that must come back at the same address.
// The ports that a broker derives from it are free too, and the kernel hands none of them out.
func FreePort() (int, error) {
	claims.Lock()
	defer claims.Unlock()
	for range 100 {
		port := firstPort + rand.IntN(portBlocks)*portsPerBlock
		claim, err := net.Listen("tcp", address(port+claimPortShift))
		if err != nil {
			continue
		}
		claims.listeners = append(claims.listeners, claim)
		if isFree(port) && isFree(port+fastPortShift) && isFree(port+replicationPortShift) {
			return port, nil
		}
	}
	return 0, errors.New("found no free ports on " + loopback)
}

func choosePort(settings Settings) (int, error) {
	if given, ok := settings["listenPort"]; ok {
		return strconv.Atoi(given)
	}
	return FreePort()
}

func isFree(port int) bool {
	listener, err := net.Listen("tcp", address(port))
	return err == nil && listener.Close() == nil
}
