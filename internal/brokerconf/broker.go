package brokerconf

import (
	"cmp"
	"os"
	"strconv"
	"time"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/protocol"
	"github.com/silo/silo/internal/record"
)

// Broker is the settings that concern the broker, and not its store.
type Broker struct {
	Name, Cluster string
	Host          string // to advertise; "" for none
	BindHost      string // to listen on, if not Host
	Port          uint16
	Permission    protocol.Perm

	CreateTopics, CreateGroups bool
	TemplateQueues             int
	Trace                      bool
	ACL                        bool

	TransactionTimeout, CheckInterval time.Duration
	MaxChecks                         int

	ID          int64
	NameServers []string
	// Replication lacks Listen, which is HAHost and HAPort if ServesReplicas. Where
	// those are zero, they follow the broker's own address.
	Replication    silo.Replication
	ServesReplicas bool
	HAHost         string
	HAPort         uint16
}

// DefaultBroker returns RocketMQ's defaults, with a name that is the same on any machine.
func DefaultBroker() Broker {
	return Broker{
		Name: "broker-a", Cluster: "DefaultCluster", Port: defaultPort, Permission: protocol.Read | protocol.Write,
		CreateTopics: true, CreateGroups: true, TemplateQueues: 8,
		TransactionTimeout: 6 * time.Second, CheckInterval: 30 * time.Second, MaxChecks: 15,
	}
}

// defaultName is the one that RocketMQ has had on this machine, which its clients know it by.
func defaultName() string {
	host, _ := os.Hostname()
	return cmp.Or(host, DefaultBroker().Name)
}

func name(set func(*Config, string)) rule {
	return func(c *Config, s setting) error {
		if !record.StorableTopic(s.value) {
			return s.want("a name of letters, digits and the characters % | _ - . + : @")
		}
		set(c, s.value)
		return nil
	}
}

func number(highest int64, set func(*Config, int64)) rule {
	return func(c *Config, s setting) error {
		n, err := strconv.ParseInt(s.value, 10, 64)
		if err != nil || n < 0 || n > highest {
			return s.want("a number from 0 to " + strconv.FormatInt(highest, 10))
		}
		set(c, n)
		return nil
	}
}

// unserved is for a switch that stops a broker, and makes no difference to work on its directory.
func unserved(what string) rule {
	return func(c *Config, s setting) error {
		choice, err := s.oneOf("true", "false")
		if choice == "true" {
			c.Unserved = s.fail(fault.ErrUnsupported, "Silo does not support "+what)
		}
		return err
	}
}
