package main

import (
	"bytes"
	"context"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/silo/silo"
	"github.com/silo/silo/broker"
	"github.com/silo/silo/internal/cli/admin"
	"github.com/silo/silo/internal/server/remoting/wire"
	"github.com/silo/silo/internal/test/coretest"
	st "github.com/silo/silo/internal/test/storetest"
	"github.com/silo/silo/internal/test/wiretest"
)

// This file has the commands with which scripts set a cluster up for silo admin.

type brokersKey struct{}

func brokers(ts *testscript.TestScript) map[string]*broker.Broker {
	return ts.Value(brokersKey{}).(map[string]*broker.Broker)
}

// broker NAME [acl] [tls] [KEY=VALUE...] runs a broker in the directory NAME, and puts its address
// in $NAME. The first also runs the name server of $NAMESRV_ADDR. acl gives it coretest.Accounts,
// and tls makes it require TLS, with the certificate in ca.pem.
func startBroker(ts *testscript.TestScript, _ bool, args []string) {
	name, namesrv := args[0], ts.Getenv("NAMESRV_ADDR")
	write := func(name, text string) string {
		ts.Check(os.WriteFile(ts.MkAbs(name), []byte(text), 0o600))
		return ts.MkAbs(name)
	}
	config := broker.Config{Dir: ts.MkAbs(name), Listen: "127.0.0.1:0", NamesrvListen: "127.0.0.1:0"}
	conf := strings.Replace(coretest.BaseConf, "broker-a", "broker-"+name, 1)
	if namesrv != "" {
		conf += "namesrvAddr=" + namesrv + "\n"
	}
	for _, arg := range args[1:] {
		switch arg {
		case "acl":
			config.ACLFile = write("plain_acl.yml", coretest.Accounts)
		case "tls":
			lender := httptest.NewTLSServer(nil) // only for its certificate
			lender.Close()
			key, err := x509.MarshalPKCS8PrivateKey(lender.TLS.Certificates[0].PrivateKey)
			ts.Check(err)
			config.TLSCertFile = write("ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: lender.Certificate().Raw})))
			config.TLSKeyFile, config.TLSRequired = write("key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}))), true
		default:
			conf += arg + "\n"
		}
	}
	config.ConfigFile = write(name+".conf", conf+"haListenPort=0\n")
	b, err := broker.Start(context.Background(), config)
	ts.Check(err)
	ts.Defer(func() { ts.Check(b.Close()) })
	brokers(ts)[name] = b
	ts.Setenv(name, b.Addr())
	if namesrv == "" {
		ts.Setenv("NAMESRV_ADDR", b.NamesrvAddr())
	}
}

// halt NAME stops a broker.
func halt(ts *testscript.TestScript, _ bool, args []string) { ts.Check(brokers(ts)[args[0]].Close()) }

// await PATTERN COMMAND... runs a command until its output matches.
func await(ts *testscript.TestScript, _ bool, args []string) {
	pattern := regexp.MustCompile("(?m)" + args[0])
	for deadline := time.Now().Add(st.Patience); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		_ = ts.Exec(args[1], args[2:]...) // it may fail until then
		if pattern.MatchString(ts.ReadFile("stdout")) {
			return
		}
	}
	ts.Fatalf("the output never matches %s", pattern)
}

// ask ADDR CODE BODY [NAME VALUE]... sends a request, on a connection that lasts until the
// script ends. Go's escapes count in the values.
func ask(ts *testscript.TestScript, refused bool, args []string) {
	code, err := strconv.Atoi(args[1])
	ts.Check(err)
	var fields []any
	for _, arg := range args[3:] {
		text, err := strconv.Unquote(`"` + arg + `"`)
		ts.Check(err)
		fields = append(fields, text)
	}
	request := wiretest.Request(wire.Code(code), args[2], fields...)
	if request.Code == wire.Send {
		request = wiretest.Send(silo.Queue{Topic: "orders"}, args[2], fields...)
	}
	client := admin.New(admin.Config{Timeout: st.Patience})
	ts.Defer(client.Close)
	_, err = client.Ask(context.Background(), args[0], request)
	if admin.Refused(err) != refused || err != nil && !refused {
		ts.Fatalf("the request ends with %v", err)
	}
}

// bury NAME GROUP TOPIC BODY... puts messages, and makes them a group's dead letters. Each has its body as its key.
func bury(ts *testscript.TestScript, _ bool, args []string) {
	ctx, cancel := context.WithTimeout(context.Background(), st.Patience)
	defer cancel()
	store := brokers(ts)[args[0]].Store()
	for _, body := range args[3:] {
		_, err := store.Put(ctx, silo.Message{Queue: silo.Queue{Topic: args[2]}, Body: []byte(body), Keys: []string{body}})
		ts.Check(err)
		for job, err := range store.Receive(ctx, args[1], args[2], &silo.ReceiveOptions{Lease: time.Hour, MaxAttempts: 1}) {
			ts.Check(err)
			ts.Check(job.Retry(ctx, 0))
			break
		}
	}
}

// binary NAME SIZE... puts bodies of those sizes, which are not text, into the topic orders.
func putBinary(ts *testscript.TestScript, _ bool, args []string) {
	for _, arg := range args[1:] {
		size, err := strconv.Atoi(arg)
		ts.Check(err)
		_, err = brokers(ts)[args[0]].Store().Put(context.Background(), silo.Message{Queue: st.Orders, Body: bytes.Repeat([]byte{0xff}, size)})
		ts.Check(err)
	}
}

// stranger KIND NAME [TOPIC] registers a master that silo admin can't work with, and puts its
// address in $NAME. The kinds rocketmq and older answer as those do, and at down nothing listens.
// The kind silent never answers, and creates the file asked at a request.
func stranger(ts *testscript.TestScript, _ bool, args []string) {
	kind, name, asked := args[0], args[1], ts.MkAbs("asked")
	var addr string
	if kind == "down" {
		addr = deadAddress(ts)
	} else {
		refusal := map[string]string{"rocketmq": " request type %d not supported", "older": "Silo does not support this request (request code %d)"}[kind]
		server := wire.NewServer(wire.Config{Handler: func(r *wire.Request) (wire.Reply, error) {
			if kind == "silent" {
				return r.Throttle(func() (wire.Reply, error) {
					err := os.WriteFile(asked, []byte("asked"), 0o600)
					<-r.Context().Done()
					return wire.Reply{}, err
				})
			} else if r.Code != wire.BrokerStatus {
				return wire.Reply{}, wire.Errorf(wire.NotSupported, refusal, r.Code)
			}
			return wire.Reply{Body: []byte(`{"table":{"brokerVersionDesc":"V5_5_0","putTps":"12.5 3.0 1.0","commitLogMaxOffset":"700"}}`)}, nil
		}})
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		ts.Check(err)
		server.Serve(listener)
		ts.Defer(server.Close)
		addr = listener.Addr().String()
	}
	ts.Setenv(name, addr)
	var topics []string
	for _, topic := range slices.Concat([]string{name}, args[2:]) {
		topics = append(topics, fmt.Sprintf(`%q:{"topicName":%[1]q,"readQueueNums":1,"writeQueueNums":1,"perm":6}`, topic))
	}
	ask(ts, false, []string{
		ts.Getenv("NAMESRV_ADDR"), number(wire.RegisterBroker), `{"topicConfigSerializeWrapper":{"topicConfigTable":{` + strings.Join(topics, ",") + `}}}`,
		"clusterName", "DefaultCluster", "brokerName", "broker-" + name, "brokerId", "0", "brokerAddr", addr,
	})
}

// deadAddress binds a port without listening, so that connections are refused and no other test can take it.
func deadAddress(ts *testscript.TestScript) string {
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	ts.Check(err)
	ts.Defer(func() { ts.Check(syscall.Close(socket)) })
	err = syscall.Bind(socket, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}})
	bound, nameErr := syscall.Getsockname(socket)
	ts.Check(errors.Join(err, nameErr))
	return "127.0.0.1:" + number(bound.(*syscall.SockaddrInet4).Port)
}
