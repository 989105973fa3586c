package broker

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/silo/silo/internal/server/brokerconf"
	"github.com/silo/silo/internal/server/remoting/wire"
	"github.com/silo/silo/internal/test/coretest"
	st "github.com/silo/silo/internal/test/storetest"
	"github.com/silo/silo/internal/test/wiretest"
)

// freePort returns a port that is free with its neighbours, from below the range
// that the system hands out to other tests.
func freePort(t *testing.T) int {
	taken := func(port int) bool {
		listener, err := net.Listen("tcp", hostPort(loopback, port))
		return err != nil || listener.Close() != nil
	}
	for range 100 {
		if port := 5000 + rand.IntN(4000); !slices.ContainsFunc([]int{port - 2, port - 1, port, port + 1}, taken) {
			return port
		}
	}
	t.Fatal("no port is free")
	return 0
}

// listening takes a broker's ports under an environment of names and values. It
// serves nothing, and registers nowhere.
func listening(t *testing.T, config Config, environment ...string) (*settings, ports, *logs) {
	t.Helper()
	log := new(logs)
	config.Logger = log.logger()
	s, err := config.resolve()
	st.Must(t, err)
	taken, err := s.listen(withEnvironment(t, environment...))
	st.Must(t, err)
	t.Cleanup(taken.close)
	return s, taken, log
}

func withEnvironment(t *testing.T, environment ...string) context.Context {
	return brokerconf.WithEnvironment(t.Context(), func(name string) string {
		if i := slices.Index(environment, name); i >= 0 {
			return environment[i+1]
		}
		return ""
	})
}

func TestTheVIPPortIsOpenIfItIsFree(t *testing.T) {
	port := freePort(t)
	b := start(t, Config{Dir: t.TempDir(), Listen: hostPort(loopback, port), Topics: []string{orders.Topic}})
	wiretest.Dial(t, hostPort(loopback, port-2)).MustSend(orders, "m")
	st.Must(t, b.Close())

	other, err := net.Listen("tcp", hostPort(loopback, port-2))
	st.Must(t, err)
	_, taken, log := listening(t, Config{Dir: t.TempDir(), Listen: hostPort(loopback, port)})
	log.want(t, "address already in use")
	st.Must(t, other.Close())
	if _, picked, log := listening(t, Config{Dir: t.TempDir()}); taken.vip != nil || picked.vip != nil || log.has("VIP") {
		t.Errorf("got %v and %v, and %q", taken.vip, picked.vip, log)
	}
}

func TestTheVIPPortGivesWay(t *testing.T) {
	port := freePort(t)
	vip := hostPort(loopback, port-2)
	for name, change := range map[string]func(*Config){
		"the name server":     func(c *Config) { c.NamesrvListen = vip },
		"HTTP":                func(c *Config) { c.HTTP = vip },
		"replication":         func(c *Config) { *c = configured(t, fmt.Sprint("haListenPort=", port-2)) },
		"another name server": func(c *Config) { *c = configured(t, "namesrvAddr="+vip) },
		"the master":          func(c *Config) { *c = configured(t, "brokerRole=SLAVE", "haMasterAddress="+vip) },
	} {
		t.Run(name, func(t *testing.T) {
			config := configured(t)
			change(&config)
			config.Listen = hostPort(loopback, port)
			_, taken, log := listening(t, config)
			log.want(t, "the VIP port stays closed")
			if taken.vip != nil {
				t.Error("the port is taken")
			}
		})
	}
	if s := new(settings); s.checkVIPPort(10911) == nil || s.checkVIPPort(10909) != nil {
		t.Error("a broker on 10913 must leave 10911 to another, and one on 10911 must take 10909")
	}
}

func TestOverriddenKeysAreNamed(t *testing.T) {
	config := configured(t, "brokerIP1=192.0.2.7", "listenPort=1", "bindAddress=0.0.0.0", "storePathRootDir=/elsewhere")
	_, taken, log := listening(t, config)
	if taken.advertised != taken.broker.Addr().String() {
		t.Errorf("clients are sent to %s", taken.advertised)
	}
	for _, want := range []string{
		"brokerIP1=192.0.2.7 is overridden by --listen", "add --advertise 192.0.2.7",
		"listenPort=1 is overridden", "bindAddress=0.0.0.0 is overridden", "storePathRootDir=/elsewhere is overridden",
	} {
		log.want(t, want)
	}
	config.Advertise = "192.0.2.8"
	_, _, log = listening(t, config)
	log.want(t, "brokerIP1=192.0.2.7 is overridden by --advertise")
	if _, _, log := listening(t, configured(t, "brokerIP1=127.0.0.1")); log.has("overridden") {
		t.Errorf("got %q", log)
	}
}

func TestTheBrokerDoesNotRegisterWithItself(t *testing.T) {
	port := freePort(t)
	for _, c := range []struct {
		listen, named string
		own           bool
	}{
		{loopback, loopback, true}, {loopback, "localhost", true}, {loopback, "0.0.0.0", true}, {"0.0.0.0", loopback, true},
		{loopback, "127.0.0.2", false}, {"0.0.0.0", "192.0.2.7", false},
	} {
		t.Run(c.named+" on "+c.listen, func(t *testing.T) {
			want := []string{hostPort(loopback, port+1)}
			config := configured(t, "namesrvAddr="+want[0]+";"+hostPort(c.named, port))
			config.NamesrvListen = hostPort(c.listen, port)
			if !c.own {
				want = append(want, hostPort(c.named, port))
			}
			if s, _, _ := listening(t, config); !slices.Equal(s.conf.NameServers, want) {
				t.Errorf("got %q, want %q", s.conf.NameServers, want)
			}
		})
	}
}

func TestLikelyMistakesInNamesrvAddrAreNamed(t *testing.T) {
	const remote, local = "set brokerIP1", "add --namesrv-listen"
	for lines, want := range map[string]string{
		"namesrvAddr=192.0.2.7:9876": remote,
		"namesrvAddr=127.0.0.1:9876": local,
		"namesrvAddr=192.0.2.7:9876\nbrokerIP1=192.0.2.8\nbindAddress=127.0.0.1": "",
	} {
		config := configured(t, lines, "listenPort=0")
		config.Listen, config.NamesrvListen = "", ""
		if _, _, log := listening(t, config); log.has(remote) != (want == remote) || log.has(local) != (want == local) {
			t.Errorf("%q: got %q, want %q", lines, log, want)
		}
	}
}

func TestTheEnvironmentCompletesABrokerConf(t *testing.T) {
	const variable, file = "127.0.0.1:1;127.0.0.1:2", "127.0.0.1:3"
	expect := func(s *settings, servers, zone string) {
		t.Helper()
		if got := strings.Join(s.conf.NameServers, ";"); got != servers || s.conf.Zone != zone {
			t.Errorf("got %q and %q, want %q and %q", got, s.conf.Zone, servers, zone)
		}
	}
	s, _, _ := listening(t, configured(t, "brokerRole=SLAVE"), namesrvVariable, variable, zoneVariable, "z1")
	expect(s, variable, "z1")
	s, _, _ = listening(t, configured(t, "namesrvAddr="+file), namesrvVariable, variable)
	expect(s, file, "")
	s, _, _ = listening(t, Config{Dir: t.TempDir()}, namesrvVariable, variable, zoneVariable, "z1")
	expect(s, "", "")
	s, _, log := listening(t, configured(t), namesrvVariable, "no-port")
	expect(s, "", "")
	log.want(t, "NAMESRV_ADDR is ignored")

	t.Setenv(namesrvVariable, variable)
	t.Setenv(zoneVariable, "z1")
	expect(start(t, configured(t)).settings, "", "")
}

func TestTheVariableKeepsTheOwnNameServerButDoesNotNeedIt(t *testing.T) {
	config := configured(t, "bindAddress=192.0.2.7") // where the name server can't listen
	config.NamesrvListen = ""
	_, taken, log := listening(t, config, namesrvVariable, "127.0.0.1:1")
	log.want(t, "the name server can't listen on 192.0.2.7:9876")
	if taken.namesrv != nil {
		t.Errorf("it listens on %s", taken.namesrv.Addr())
	}
	config.NamesrvListen = "192.0.2.7:9876"
	if _, err := Start(withEnvironment(t, namesrvVariable, "127.0.0.1:1"), config); err == nil {
		t.Error("a name server that was asked for is left out")
	}
}

func TestAccountsInRocketMQsHomeAreNamed(t *testing.T) {
	conf := filepath.Join(t.TempDir(), "conf")
	st.Must(t, os.Mkdir(conf, 0o700))
	st.Must(t, os.WriteFile(filepath.Join(conf, "plain_acl.yml"), []byte(coretest.Accounts), 0o600))
	config := configured(t, "aclEnable=true")
	for path, warns := range map[string]bool{conf: false, tempFile(t, "plain_acl.yml", coretest.Accounts): true} {
		config.ACLFile = path
		if _, _, log := listening(t, config, homeVariable, filepath.Dir(conf)); log.has("add --acl "+conf) != warns {
			t.Errorf("%s: got %q", path, log)
		}
	}
}

func TestBrokerConfigShowsWhatIsHonoured(t *testing.T) {
	lines := []string{"regionId=east", "maxMsgsNumBatch=5", "rejectTransactionMessage=true", "deleteWhen=04;16", "diskSpaceWarningLevelRatio=98", "timerMaxDelaySec=60"}
	got := wiretest.Dial(t, start(t, configured(t, lines...)).Addr()).Ask(wiretest.Request(wire.BrokerConfig, "")).WantSuccess()
	for _, line := range append(lines, "maxTransferCountOnMessageInMemory=32", "recallMessageEnable=false") {
		got.WantText(line + "\n")
	}
}
