package admin

import (
	"context"
	"errors"
	"strconv"
	"strings"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/server/api"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/server/remoting/wire"
)

// Status is the state of a broker of any make. What the broker does not tell is left out.
type Status struct {
	// Server is Silo, "older Silo", or RocketMQ and its version.
	Server  string   `json:"server,omitempty"`
	PutRate *float64 `json:"putRate,omitempty"`
	GetRate *float64 `json:"getRate,omitempty"`
	// DiskRatio is the part of the log's disk that is in use, from 0 to 1.
	DiskRatio *float64 `json:"diskRatio,omitempty"`
	LogEnd    *int64   `json:"logEnd,omitempty"`
	// Overview is nil unless the broker serves package api.
	Overview *core.Overview `json:"overview,omitempty"`
}

// Status asks with RocketMQ's own request first, which every broker answers.
func (c *Client) Status(ctx context.Context, b Broker) (Status, error) {
	if b.Addr == "" {
		return Status{}, errNoMaster
	}
	runtime, err := AskFor[struct {
		Table map[string]string `json:"table"`
	}](ctx, c, b.Addr, wire.Command{Code: wire.BrokerStatus})
	if errors.Is(err, fault.ErrUnsupported) {
		return Status{}, errNameServer
	} else if err != nil {
		return Status{}, err
	}
	figure := func(name string) *float64 {
		first, _, _ := strings.Cut(runtime.Table[name], " ") // a rate comes for three spans of time
		if value, err := strconv.ParseFloat(first, 64); err == nil && value >= 0 && value < 1<<62 {
			return &value
		}
		return nil
	}
	status := Status{Server: "Silo", PutRate: figure("putTps"), GetRate: figure("getTransferredTps"), DiskRatio: figure("commitLogDiskRatio")}
	if status.GetRate == nil {
		status.GetRate = figure("getTransferedTps") // as RocketMQ 4 spells it
	}
	if end, err := strconv.ParseInt(runtime.Table["commitLogMaxOffset"], 10, 64); err == nil {
		status.LogEnd = &end
	}
	switch overview, err := Call(ctx, c, b, api.Overview, core.OverviewRequest{}); {
	case errors.Is(err, ErrRocketMQ):
		status.Server = "RocketMQ " + strings.ReplaceAll(strings.TrimPrefix(runtime.Table["brokerVersionDesc"], "V"), "_", ".")
	case errors.Is(err, ErrOlderSilo):
		status.Server = "older Silo"
	case err != nil:
		return status, err
	default:
		status.Overview = &overview
	}
	return status, nil
}
