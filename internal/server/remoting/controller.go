package remoting

import (
	"cmp"
	"context"
	"errors"
	"log/slog"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/server/controller"
	"github.com/silo/silo/internal/server/remoting/wire"
	"github.com/silo/silo/internal/test/hooks"
)

// Controller is a controller node that serves RocketMQ's controller protocol.
type Controller struct {
	*controller.Controller
	server    *wire.Server
	messenger *messenger
}

// StartController starts a node, which runs until Close; ctx bounds only the start. A single node is
// the leader on return. Several form their cluster in the background, once all of them have started.
//
// It listens and dials through [hooks.Net], so with [controller.Config.Memory] and IP addresses it
// runs inside testing/synctest. Close tells no peer anything, so it also stands for a kill.
func StartController(ctx context.Context, config controller.Config) (*Controller, error) {
	logger := cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	c := &Controller{messenger: newMessenger(hooks.Net(ctx), logger)}
	var err error
	if c.Controller, err = controller.Start(ctx, config, c.messenger); err != nil {
		c.messenger.close()
		return nil, err
	}
	c.server = wire.NewServer(wire.Config{
		Handler: c.dispatch, ErrorCode: controllerCodeOf, Gone: func(p *wire.Peer) { c.Disconnect(p) },
		Limits: wire.Limits{Connections: controller.MaxConnections}, Logger: logger,
	})
	c.server.Serve(c.Clients())
	return c, nil
}

// Close stops the node, and closes its connections.
func (c *Controller) Close() error {
	err := c.Controller.Close() // first, or it would take the closed connections for dead masters
	c.server.Close()
	c.messenger.close()
	return err
}

var controllerHandlers = map[wire.Code]func(*Controller, *wire.Request) (reply, error){
	wire.BrokerHeartbeat:        (*Controller).heartbeat,
	wire.AlterInSyncSet:         (*Controller).alterInSyncSet,
	wire.ElectMaster:            (*Controller).electMaster,
	wire.RegisterAtController:   (*Controller).register,
	wire.ReplicaInfo:            (*Controller).replicaInfo,
	wire.ControllerMetadata:     (*Controller).metadata,
	wire.InSyncSets:             (*Controller).inSyncSets,
	wire.UpdateControllerConfig: (*Controller).updateConfig,
	wire.ControllerConfig:       (*Controller).getConfig,
	wire.CleanBrokerData:        (*Controller).cleanBrokerData,
	wire.NextBrokerID:           (*Controller).nextBrokerID,
	wire.ApplyBrokerID:          (*Controller).applyBrokerID,
}

func (c *Controller) dispatch(r *wire.Request) (reply, error) {
	switch handle := controllerHandlers[r.Code]; {
	case handle != nil:
		return handle(c, r)
	case nameLookups[r.Code] != nil || nameChanges[r.Code] != nil:
		return reply{}, unsupported("name server requests on a controller's port; give the name server's address", r.Code)
	case handlers[r.Code] != nil || r.Code == wire.BrokerEpochs || r.Code == wire.RoleChanged || r.Code == wire.Drain:
		return reply{}, unsupported("a broker's requests on a controller's port; give the broker's address", r.Code)
	case r.Code >= firstJRaftCode && r.Code <= lastJRaftCode:
		return reply{}, unsupported("the requests between RocketMQ's jRaft controllers; run only Silo's controllers together", r.Code)
	}
	return reply{}, refuseFeature(r.Code)
}

const firstJRaftCode, lastJRaftCode wire.Code = 1014, 1018

// controllerCodes gives the response code for each kind of error. Brokers take most of them to mean that
// nothing was changed, so an error whose outcome is unknown must come out as NotLeader or SystemError.
var controllerCodes = map[error]wire.Code{
	controller.ErrNotLeader:     wire.NotLeader,
	controller.ErrUnknownGroup:  wire.UnknownBrokerName,
	controller.ErrUnregistered:  wire.BrokerNotRegistered,
	controller.ErrIDTaken:       wire.BrokerIDTaken,
	controller.ErrNotMaster:     wire.InvalidMaster,
	controller.ErrMasterEpoch:   wire.FencedMasterEpoch,
	controller.ErrSetEpoch:      wire.FencedSetEpoch,
	controller.ErrUnknownMember: wire.InvalidReplicas,
	controller.ErrDeadMember:    wire.BrokerNotAlive,
	controller.ErrBadSet:        wire.AlterInSyncSetRefused,
	controller.ErrNoCandidate:   wire.ElectionFailed,
	controller.ErrNotForgotten:  wire.CleanRefused,
	fault.ErrInvalid:            wire.InvalidRequest,
	fault.ErrUnsupported:        wire.NotSupported,
}

func controllerCodeOf(err error) wire.Code {
	for kind, code := range controllerCodes { // an error has only one kind
		if errors.Is(err, kind) {
			return code
		}
	}
	return wire.SystemError
}
