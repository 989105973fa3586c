package broker

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/catalog"
	pb "github.com/silo/silo/internal/server/grpc/rocketmqpb"
	"github.com/silo/silo/internal/server/remoting/wire"
	"github.com/silo/silo/internal/test/coretest"
	st "github.com/silo/silo/internal/test/storetest"
	"github.com/silo/silo/internal/test/wiretest"
)

func TestTopicsThatWerePutToAreAdopted(t *testing.T) {
	dir, q := t.TempDir(), silo.Queue{Topic: "earlier", ID: 5}
	store, err := silo.Open(t.Context(), dir, nil)
	st.Must(t, err)
	_, err = store.Put(t.Context(), silo.Message{Queue: q, Body: []byte("m")})
	st.Must(t, err)
	st.Must(t, store.Close())

	b := start(t, Config{Dir: dir})
	wiretest.Dial(t, b.NamesrvAddr()).Ask(wiretest.Request(wire.Route, "", "topic", q.Topic)).WantText(`"readQueueNums":6`)
	wiretest.Dial(t, b.Addr()).Ask(wiretest.Pull(q, 0)).WantBodies("m")
}

func TestListeningBeyondLoopbackWithoutACLIsLogged(t *testing.T) {
	for _, c := range []struct {
		listen, acl string
		warns       bool
	}{{"127.0.0.1:0", "", false}, {"0.0.0.0:0", "", true}, {"0.0.0.0:0", tempFile(t, "plain_acl.yml", coretest.Accounts), false}} {
		log := new(logs)
		s, err := Config{Dir: t.TempDir(), Listen: c.listen, ACLFile: c.acl, Logger: log.logger()}.resolve()
		st.Must(t, err)
		taken, err := s.listen(t.Context()) // and nothing is served there
		st.Must(t, err)
		taken.close()
		if log.has("beyond loopback") != c.warns {
			t.Errorf("%+v: got %q", c, log)
		}
	}
}

func TestStartNamesWhatIsWrong(t *testing.T) {
	busy := configured(t)
	running := start(t, busy)
	for want, change := range map[string]func(*Config){
		"needs a directory":          func(c *Config) { c.Dir = "" },
		"lock":                       func(c *Config) { c.Dir = busy.Dir },
		"another port with --listen": func(c *Config) { c.Listen = running.Addr() },
		"with --namesrv-listen":      func(c *Config) { c.NamesrvListen = running.Addr() },
		"NAME:QUEUES":                func(c *Config) { c.Topics = []string{"orders:0"} },
		"the broker's own":           func(c *Config) { c.Topics = []string{"TBW102"} },
		"--http":                     func(c *Config) { c.Pprof = true },
		"--tls-cert":                 func(c *Config) { c.TLSRequired = true },
		"plain_acl.yml":              func(c *Config) { *c = configured(t, "aclEnable=true") },
		"must find its master":       func(c *Config) { *c = configured(t, "brokerRole=SLAVE") },
		"ACL 2.0":                    func(c *Config) { *c = configured(t, "authorizationEnabled=true", "enableSlaveActingMaster=true") },
	} {
		config := configured(t)
		change(&config)
		b, err := Start(t.Context(), config)
		if err == nil {
			st.Must(t, b.Close())
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestEveryPortCanRequireTLS(t *testing.T) {
	server := httptest.NewTLSServer(nil) // only for its certificate
	server.Close()
	key, err := x509.MarshalPKCS8PrivateKey(server.TLS.Certificates[0].PrivateKey)
	st.Must(t, err)
	config := configured(t)
	config.TLSCertFile = tempFile(t, "cert.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	config.TLSKeyFile = tempFile(t, "key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
	config.TLSRequired, config.GRPCListen, config.NamesrvListen = true, "127.0.0.1:0", "0.0.0.0:0"
	b := start(t, config)

	trusting := &tls.Config{RootCAs: x509.NewCertPool(), ServerName: loopback}
	trusting.RootCAs.AddCert(server.Certificate())
	for address, command := range map[string]wire.Command{b.Addr(): wiretest.Send(orders, "m"), b.NamesrvAddr(): wiretest.Request(wire.ClusterInfo, "")} {
		wiretest.Dial(t, address).Ask(command).Want(wire.NoPermission, "turn TLS on")
		wiretest.DialTLS(t, address, trusting).Ask(command).WantSuccess()
	}
	for address, withTLS := range map[string]pb.Code{b.Addr(): pb.Code_OK, b.GRPCAddr(): pb.Code_OK, b.NamesrvAddr(): pb.Code_FORBIDDEN} {
		if status := dialGRPC(t, address, nil).send(1); status.Code != pb.Code_UNAUTHORIZED || !strings.Contains(status.Message, "turn TLS on") {
			t.Errorf("a plain gRPC send to %s gets %v", address, status)
		}
		st.WantEqual(t, "the code of a gRPC send", dialGRPC(t, address, trusting).send(1).Code, withTLS)
	}
}

func TestStateInRocksDBStopsOnlyAFirstTakeover(t *testing.T) {
	config := configured(t, "transRocksDBEnable=true")
	b := start(t, config)
	wiretest.Dial(t, b.Addr()).MustSend(orders, "m")
	st.Must(t, b.Close())
	st.Must(t, start(t, config).Close())

	st.Must(t, os.RemoveAll(filepath.Join(config.Dir, "silo")))
	if _, err := Start(t.Context(), config); !errors.Is(err, silo.ErrUnsupported) || !strings.Contains(err.Error(), "transactions in RocksDB") {
		t.Errorf("got %v", err)
	}
}

func TestSettingsApplyToTopicsThatExist(t *testing.T) {
	config := configured(t, "messageDelayLevel=1s")
	st.Must(t, start(t, config).Close())
	config.ConfigFile = configured(t, "defaultTopicQueueNums=2", "clusterTopicEnable=false", "messageDelayLevel=1s 2s 3s").ConfigFile
	b := start(t, config)
	topics := b.current.Load().core.Advertised(nil).Topics
	if topics[record.TemplateTopic].WriteQueues != 2 || topics[record.ScheduleTopic].ReadQueues != 3 || topics["DefaultCluster"].Perm != catalog.Inherit {
		t.Errorf("the topics are %+v", topics)
	}
}

func TestAccountsOfTheACLDirectory(t *testing.T) {
	log := new(logs)
	config := configured(t, "aclEnable=true")
	config.Logger = log.logger()
	conf := filepath.Dir(config.ConfigFile)
	main, team := filepath.Join(conf, "plain_acl.yml"), filepath.Join(conf, "acl", "team.yml")
	st.Must(t, os.Mkdir(filepath.Dir(team), 0o700))
	st.Must(t, os.WriteFile(main, []byte(coretest.Accounts), 0o600))
	st.Must(t, os.WriteFile(team, []byte("accounts: [{accessKey: billing, secretKey: fifth, defaultTopicPerm: PUB}]"), 0o600))
	st.Must(t, os.WriteFile(filepath.Join(conf, "acl", "broken.yml"), []byte("accounts: ["), 0o600))

	b := start(t, config)
	billing := wiretest.Dial(t, b.Addr())
	billing.Account = b.settings.access.List().Account("billing")
	billing.MustSend(orders, "m")
	log.want(t, "broken.yml: at or near line 1")
	st.Must(t, os.Remove(team))
	st.Must(t, b.settings.access.Reload())
	billing.Ask(wiretest.Send(orders, "m")).Want(wire.NoPermission, "is unknown")
	st.Must(t, b.Close())

	config.ACLFile = main
	start(t, config)
	log.want(t, "to read both, give --acl "+conf)
}

func TestTheStoreIsOpenedWithTheGivenOptions(t *testing.T) {
	b := start(t, Config{Dir: t.TempDir(), Topics: []string{orders.Topic}, Store: &silo.Options{MinFreeBytes: 1 << 62}})
	wiretest.Dial(t, b.Addr()).Ask(wiretest.Send(orders, "m")).Want(wire.ServiceNotAvailable, "disk")
}
