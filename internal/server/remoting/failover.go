package remoting

import "math"

// This file has the requests that a broker serves in controller mode.

func brokerEpochs(c call) (reply, error) {
	f, err := c.core.Failover(c.from)
	if err != nil {
		return reply{}, err
	}
	epochs := []object{}
	for _, e := range f.Epochs {
		epochs = append(epochs, object{"epoch": e.Number, "startOffset": e.Start, "endOffset": f.Epochs.EndOf(e.Number, math.MaxInt64)})
	}
	config, id := c.core.Config(), f.BrokerID
	if f.IsMaster {
		id = 0 // as in its routes
	}
	return jsonReply(object{"clusterName": config.Cluster, "brokerName": config.Name, "brokerId": id, "maxOffset": f.LogEnd, "epochList": epochs}), nil
}
