package remoting

import (
	"fmt"
	"strings"

	"github.com/magiconair/properties"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/server/controller"
	"github.com/silo/silo/internal/server/remoting/wire"
)

const (
	uncleanKey = "enableElectUncleanMaster"
	// forwardedField marks a change that a follower has passed on, so that it is not passed on again.
	forwardedField = "siloForwarded"
	// maxSettingsBytes is far more than the one setting needs.
	maxSettingsBytes = 4 << 10
)

func (c *Controller) getConfig(r *wire.Request) (reply, error) {
	var peers []string
	for _, peer := range c.describe(r).Peers {
		peers = append(peers, peer.ID+"-"+peer.Address)
	}
	return reply{Body: fmt.Appendf(nil, "controllerType=Silo\ncontrollerDLegerGroup=%s\ncontrollerDLegerPeers=%s\n%s=%t\nnotifyBrokerRoleChanged=true\n",
		controllerGroup, strings.Join(peers, ";"), uncleanKey, c.Settings().ElectUnclean)}, nil
}

func (c *Controller) updateConfig(r *wire.Request) (reply, error) {
	if len(r.Body) > maxSettingsBytes {
		return reply{}, fault.Invalid("the settings have %d bytes, and the limit is %d", len(r.Body), maxSettingsBytes)
	}
	changes, err := (&properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}).LoadBytes(r.Body)
	if err != nil {
		return reply{}, fault.Invalid("the settings can't be read: %v", err)
	}
	for _, key := range changes.Keys() {
		if key != uncleanKey {
			return reply{}, fault.New(fault.ErrUnsupported, "Silo's controller can't change %.100s; its only setting is %s", key, uncleanKey)
		}
	}
	value, _ := changes.Get(uncleanKey)
	value = strings.ToLower(strings.TrimSpace(value))
	if value != "true" && value != "false" {
		return reply{}, fault.Invalid("%s must be true or false, not %.40q", uncleanKey, value)
	}
	return wire.Later(func() (reply, error) {
		// mqadmin sends the change to every controller that it is given, and fails if one refuses.
		if status := c.Status(); !status.Leading && status.Leader != "" && !r.Bool(forwardedField) {
			return reply{}, c.messenger.deliver(status.Leader, wire.Command{
				Code: r.Code, Fields: wire.Fields{wire.Bool(forwardedField, true)}, Body: []byte(uncleanKey + "=" + value),
			})
		}
		return reply{}, c.Configure(r.Context(), controller.Settings{ElectUnclean: value == "true"})
	})
}
