package broker

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/server/remoting/wire"
	"github.com/silo/silo/internal/test/coretest"
	st "github.com/silo/silo/internal/test/storetest"
	"github.com/silo/silo/internal/test/wiretest"
)

func ask(t *testing.T, addr string, code wire.Code, body string, fields ...any) wiretest.Frame {
	t.Helper()
	return wiretest.Dial(t, addr).Ask(wiretest.Request(code, body, fields...))
}

func TestAChangeSurvivesARestartWithoutAFile(t *testing.T) {
	config := Config{Dir: t.TempDir()}
	b := start(t, config)
	shown := ask(t, b.Addr(), wire.BrokerConfig, "").WantSuccess()
	ask(t, b.Addr(), wire.UpdateBrokerConfig, string(shown.Body)).WantSuccess()
	ask(t, b.Addr(), wire.UpdateBrokerConfig, "fileReservedTime=1\nlistenPort=1").Want(wire.NotSupported, "listenPort")
	ask(t, b.Addr(), wire.UpdateBrokerConfig, "storePathRootDir=/elsewhere").Want(wire.NoPermission, "storePathRootDir")
	st.WantEqual(t, "the settings", string(ask(t, b.Addr(), wire.BrokerConfig, "").Body), string(shown.Body))

	ask(t, b.Addr(), wire.UpdateBrokerConfig, "fileReservedTime=48\n").WantSuccess()
	st.Must(t, b.Close())
	b = start(t, config)
	ask(t, b.Addr(), wire.BrokerConfig, "").WantText("fileReservedTime=48\n").WantText("cleanFileForciblyEnable=false\n")
	st.Must(t, b.Close())

	for _, text := range []string{"", "{", `{"overrides": {"fileReservedTime": {"value": "long"}}}`, `{"overrides": {"listenPort": {"value": "1"}}}`} {
		st.WriteFile(t, filepath.Join(config.Dir, "silo", "settings.json"), text)
		if _, err := Start(t.Context(), config); err == nil || !strings.Contains(err.Error(), "settings.json") {
			t.Fatalf("%q: got %v", text, err)
		}
	}
}

func TestNameServersLearnOfANewPermission(t *testing.T) {
	other := start(t, Config{Dir: t.TempDir()})
	b := start(t, configured(t, "brokerName=broker-b", "namesrvAddr="+other.NamesrvAddr()))
	version := b.current.Load().core.Advertised(nil).Version
	ask(t, b.Addr(), wire.UpdateBrokerConfig, "brokerPermission=4").WantSuccess()
	ask(t, b.NamesrvAddr(), wire.Route, "", "topic", orders.Topic).WantText(`"perm":4`)
	names := wiretest.Dial(t, other.NamesrvAddr())
	st.Eventually(t, "the other name server has it", func() bool {
		return bytes.Contains(names.Ask(wiretest.Request(wire.Route, "", "topic", orders.Topic)).Body, []byte(`"perm":4`))
	})
	if b.current.Load().core.Advertised(nil).Version == version {
		t.Error("RocketMQ's name server would ignore a table with the old version")
	}
}

func TestTheNameServersSettings(t *testing.T) {
	config := configured(t)
	b := start(t, config)
	names := b.NamesrvAddr()
	ask(t, names, wire.PutValue, "", "namespace", "ORDER_TOPIC_CONFIG", "key", orders.Topic, "value", "broker-a:2").WantSuccess()
	ask(t, names, wire.UpdateNamesrvConfig, string(ask(t, names, wire.NamesrvConfig, "").WantText("listenPort=").Body)).WantSuccess()
	for line, code := range map[string]wire.Code{
		"kvConfigPath=/elsewhere": wire.NoPermission, "listenPort=1": wire.NotSupported, "clusterTest=true": wire.NotSupported,
		"colour=red": wire.InvalidParameter, "enableTopicList=no": wire.InvalidParameter,
	} {
		ask(t, names, wire.UpdateNamesrvConfig, "orderMessageEnable=true\n"+line).Want(code, line[:strings.Index(line, "=")])
	}
	if route := ask(t, names, wire.Route, "", "topic", orders.Topic).WantSuccess(); bytes.Contains(route.Body, []byte("orderTopicConf")) {
		t.Errorf("got %s", route.Body)
	}

	ask(t, names, wire.UpdateNamesrvConfig, "orderMessageEnable=TRUE\nenableAllTopicList=false").WantSuccess()
	st.Must(t, b.Close())
	names = start(t, config).NamesrvAddr()
	ask(t, names, wire.NamesrvConfig, "").WantText("orderMessageEnable=true\n")
	ask(t, names, wire.Route, "", "topic", orders.Topic).WantText(`"orderTopicConf":"broker-a:2"`)
	ask(t, names, wire.TopicList, "").Want(wire.SystemError, "enableAllTopicList=false")
	ask(t, names, wire.TopicsOfCluster, "", "cluster", "DefaultCluster").WantSuccess()
	ask(t, names, wire.UpdateNamesrvConfig, "enableTopicList=false").WantSuccess()
	ask(t, names, wire.UnitTopics, "").Want(wire.SystemError, "enableTopicList=false")
}

func TestReloadKeepsTheLastGoodFile(t *testing.T) {
	var log logs
	config := configured(t, "fileReservedTime=720")
	config.Logger = log.logger()
	b := start(t, config)
	sender := wiretest.Dial(t, b.Addr())
	stop := st.Repeat(t, func() error { return sender.Ask(wiretest.Send(orders, "m")).Err() })
	st.WriteFile(t, config.ConfigFile, coretest.BaseConf+"fileReservedTime=800\nregionId=east\nbrokerName=other")
	st.Must(t, b.Reload())
	stop()
	log.want(t, "key=fileReservedTime from=720 to=800 by=broker.conf")
	log.want(t, "need a restart: brokerName")
	sender.MustSend(orders, "m").WantField("MSG_REGION", "east")

	for text, cause := range map[string]string{
		"":                                   "has no settings",
		"regionId=west\nfileReservedTime=1d": "line 2",
		"regionId=west\ninSyncReplicas=3":    "inSyncReplicas",
		"regionId=west\ntraceOn=perhaps":     "traceOn=perhaps",
		"defaultTopicQueueNums=20000":        "20000",
	} {
		st.WriteFile(t, config.ConfigFile, text)
		st.WantEqual(t, "whether Reload fails", b.Reload() != nil, true)
		log.want(t, cause)
	}
	st.Must(t, os.Remove(config.ConfigFile))
	st.WantError(t, b.Reload(), os.ErrNotExist)
	st.Must(t, syscall.Mkfifo(config.ConfigFile, 0o600))
	st.WantError(t, b.Reload(), silo.ErrInvalid, "not a regular file")
	ask(t, b.Addr(), wire.BrokerConfig, "").WantText("fileReservedTime=800\n").WantText("regionId=east\n").WantText("brokerName=broker-a\n")

	st.Must(t, b.Close())
	st.WantError(t, b.Reload(), silo.ErrClosed)
}

// writeCertificate gives a broker's files a new certificate, and returns a client's settings that trust no other.
// The file starts with a byte-order mark, as some editors save it.
func writeCertificate(t *testing.T, config Config) *tls.Config {
	made, err := selfSigned()
	st.Must(t, err)
	key, keyErr := x509.MarshalPKCS8PrivateKey(made.PrivateKey)
	parsed, err := x509.ParseCertificate(made.Certificate[0])
	st.Must(t, errors.Join(keyErr, err))
	st.WriteFile(t, config.TLSCertFile, "\ufeff"+string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: parsed.Raw})))
	st.WriteFile(t, config.TLSKeyFile, string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
	trusting := &tls.Config{RootCAs: x509.NewCertPool(), ServerName: loopback}
	trusting.RootCAs.AddCert(parsed)
	return trusting
}

func TestReloadRenewsTheCertificateAndTheAccounts(t *testing.T) {
	config := configured(t)
	config.TLSCertFile, config.TLSKeyFile, config.ACLFile = tempFile(t, "cert.pem", ""), tempFile(t, "key.pem", ""), tempFile(t, "plain_acl.yml", coretest.Accounts)
	config.TLSRequired, config.GRPCListen, config.Console = true, "127.0.0.1:0", "127.0.0.1:0"
	first := writeCertificate(t, config)
	b := start(t, config)
	open := wiretest.DialTLS(t, b.Addr(), first)
	open.Ask(wiretest.Send(orders, "m")).Want(wire.NoPermission, "")
	wiretest.DialTLS(t, b.NamesrvAddr(), first).Ask(wiretest.Request(wire.UpdateNamesrvConfig, "enableTopicList=false")).Want(wire.NoPermission, "")

	second := writeCertificate(t, config)
	st.WriteFile(t, config.ACLFile, coretest.Accounts+"globalWhiteRemoteAddresses: [127.0.0.1]\n")
	st.Must(t, b.Reload())
	open.MustSend(orders, "m")

	st.WriteFile(t, config.TLSKeyFile, "half written")
	st.WriteFile(t, config.ACLFile, "accounts: [")
	st.WantError(t, b.Reload(), silo.ErrInvalid, "key.pem", "plain_acl.yml")
	open.MustSend(orders, "m")
	for _, addr := range []string{b.Addr(), b.NamesrvAddr(), b.GRPCAddr(), b.ConsoleAddr()} {
		conn, err := (&tls.Dialer{Config: second}).DialContext(t.Context(), "tcp", addr)
		st.Must(t, err)
		st.Must(t, conn.Close())
	}
	st.WantEqual(t, "whether the cluster trusts the new one", second.RootCAs.Equal(poolOf(b.current.Load().node.Certificate().Leaf)), true)
}

func poolOf(certificate *x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AddCert(certificate)
	return pool
}
