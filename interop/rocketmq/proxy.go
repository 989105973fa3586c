package rocketmq

import (
	"context"
	"errors"
	"fmt"
	"strconv"
)

// A Proxy is RocketMQ's broker with its proxy in local mode, in one JVM.
type Proxy struct {
	*Broker
	GRPCAddr string // on 127.0.0.1, with TLS or without
}

// StartProxy is [StartBroker] for a broker that also serves gRPC. The version
// must be [ServerV5], and the setting namesrvAddr is required. The settings
// may also be keys of rmq-proxy.json. gRPC takes a free port unless
// grpcServerPort is set.
//
// The proxy creates no topic and no group by itself.
func StartProxy(ctx context.Context, dir string, config Config) (*Proxy, error) {
	if config.Version != ServerV5 {
		return nil, fmt.Errorf("RocketMQ %s has no proxy here; use %s", config.Version, ServerV5)
	}
	// Without it, the proxy would look for an address server.
	if config.Settings["namesrvAddr"] == "" {
		return nil, errors.New("the proxy needs the setting namesrvAddr")
	}
	remotingPort, err := FreePort()
	if err != nil {
		return nil, err
	}
	grpcPort := remotingPort + 1 // free too
	if given, ok := config.Settings["grpcServerPort"]; ok {
		grpcPort, err = strconv.Atoi(given)
		if err != nil {
			return nil, fmt.Errorf("the setting grpcServerPort: %w", err)
		}
	}
	broker, err := startBroker(ctx, "silo.ProxyDriver", "proxy", dir, config, Settings{
		"grpcServerPort": strconv.Itoa(grpcPort), "remotingListenPort": strconv.Itoa(remotingPort),
		"localServeAddr": loopback, "remotingAccessAddr": loopback, "namesrvDomain": "",
		// These are the defaults. Any other would open a port, or have servers or clients send metrics.
		"metricsExporterType": "DISABLE", "metricCollectorMode": "off",
	})
	if err != nil {
		return nil, err
	}
	return &Proxy{Broker: broker, GRPCAddr: address(grpcPort)}, nil
}
