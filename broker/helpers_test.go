package broker

import (
	"context"
	"log/slog"
	"path/filepath"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/silo/silo/internal/test/coretest"
	st "github.com/silo/silo/internal/test/storetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var orders = st.Orders

func tempFile(t *testing.T, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	st.WriteFile(t, path, text)
	return path
}

// configured returns the Config of a broker on free ports, with small files, sync
// flush, the topic orders, and these further lines of broker.conf.
func configured(t *testing.T, lines ...string) Config {
	return Config{
		Dir: t.TempDir(), ConfigFile: tempFile(t, "broker.conf", coretest.BaseConf+strings.Join(lines, "\n")),
		Listen: "127.0.0.1:0", NamesrvListen: "127.0.0.1:0", Topics: []string{orders.Topic},
	}
}

// start returns a broker that must close cleanly when the test ends.
func start(t *testing.T, config Config) *Broker {
	t.Helper()
	return startWith(t.Context(), t, config)
}

// startWith is start with the hooks of a context.
func startWith(ctx context.Context, t *testing.T, config Config) *Broker {
	t.Helper()
	b, err := Start(ctx, config)
	st.Must(t, err)
	t.Cleanup(func() { st.Must(t, b.Close()) })
	return b
}

// logs keeps what a broker logs.
type logs struct{ st.LogLines }

func (l *logs) logger() *slog.Logger { return slog.New(slog.NewTextHandler(l, nil)) }

func (l *logs) String() string { return strings.Join(l.Containing(""), "\n") }

func (l *logs) has(text string) bool { return len(l.Containing(text)) > 0 }

func (l *logs) want(t *testing.T, text string) {
	t.Helper()
	if !l.has(text) {
		t.Errorf("the log lacks %q:\n%s", text, l)
	}
}
