package remoting

import (
	"testing"

	"github.com/silo/silo/internal/server/remoting/wire"
	"github.com/silo/silo/internal/test/wiretest"
)

func TestBothServersNameWhatTheyRefuse(t *testing.T) {
	broker, names := connect(t), startNameServer(t, t.TempDir())
	for code, feature := range map[wire.Code]string{
		51: "ACL 1.0", 354: "RocksDB", 513: "static topics", 902: "containers", 1005: "silo controller", 2003: "cold data", 5001: "timer engine", 9999: "does not know",
	} {
		broker.Ask(wiretest.Request(code, "")).Want(wire.NotSupported, feature)
		names.want(names.ask(code, "", nil), "error 3", feature)
	}
	broker.Ask(wiretest.Request(wire.WipeWritePerm, "")).Want(wire.NotSupported, "name server's address")
	names.want(names.ask(wire.HAStatus, "", nil), "error 3", "the broker's address")
}
