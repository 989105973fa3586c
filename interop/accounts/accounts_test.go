// Package accounts compares Silo's ACL 2.0 with RocketMQ's, and moves a broker's users from one to the other.
package accounts

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/server/acl"
	"github.com/silo/silo/internal/server/remoting/wire"
	"github.com/silo/silo/internal/test/coretest"
	st "github.com/silo/silo/internal/test/storetest"
	"github.com/silo/silo/internal/test/wiretest"
	"github.com/silo/silo/interop/rocketmq"
	"github.com/silo/silo/interop/siloserve"
)

var settings = map[string]string{
	"brokerName": "broker-a", "mappedFileSizeCommitLog": "1048576", "maxHashSlotNum": "100", "maxIndexNum": "4000",
	"authenticationEnabled": "true", "authorizationEnabled": "true",
	"authenticationMetadataProvider":       "org.apache.rocketmq.auth.authentication.provider.LocalAuthenticationMetadataProvider",
	"authorizationMetadataProvider":        "org.apache.rocketmq.auth.authorization.provider.LocalAuthorizationMetadataProvider",
	"initAuthenticationUser":               `{"username":"root","password":"root-密码"}`,
	"innerClientAuthenticationCredentials": `{"accessKey":"inner","secretKey":"inner-密码"}`,
	"authenticationWhitelist":              "28",
	"authorizationWhitelist":               "28,31",
}

// A step is a request, and the user who signs it.
type step struct {
	user    string
	request wire.Command
}

func (s step) String() string {
	return fmt.Sprintf("%s: %d %v %s", s.user, s.request.Code, s.request.Fields, s.request.Body)
}

func (s step) ask(c *wiretest.Client) wiretest.Frame {
	if s.user != "" {
		s.request.Sign(s.user, s.user+"-密码")
	}
	return c.Ask(s.request)
}

func user(code wire.Code, name, more string) wire.Command {
	return wiretest.Request(code, fmt.Sprintf(`{"password":"%s-密码"%s}`, name, more), "username", name)
}

func grant(code wire.Code, name, policyType string, entries ...string) wire.Command {
	body, _ := json.Marshal(acl.ACL{Subject: acl.Subject(name), Policies: coretest.Policy(policyType, entries...)})
	return wiretest.Request(code, string(body), "subject", acl.Subject(name))
}

func plain(code wire.Code, fields ...any) wire.Command { return wiretest.Request(code, "", fields...) }

// policies has the Custom entries of the users whose verdicts are compared.
var policies = map[string][]string{
	"pub": {"* Pub"}, "sub": {"* Sub"}, "create": {"* Create"}, "update": {"* Update"}, "delete": {"* Delete"}, "get": {"* Get"}, "list": {"* List"},
	"all":       {"* All"},
	"topics":    {"Topic:* All"},
	"groups":    {"Group:* All"},
	"cluster":   {"Cluster:DefaultCluster All"},
	"elsewhere": {"Cluster:Other All", "Namespace:* All", "Topic:ORDERS All", "Topic:order All"},
	"exact":     {"Topic:orders Pub,Sub", "Group:g Sub"},
	"prefixes":  {"Topic:o* All Deny", "Topic:ord* All", "Topic:orders-* All Deny", "Group:g* All"},
	"specific":  {"* All Deny", "Topic:* All", "Topic:orders* All Deny", "Topic:orders Pub", "Group:* Get"},
	"mixed":     {"* All", "Topic:orders Sub Deny", "Group:g Get Deny"},
	"tie":       {"Topic:orders All", "Topic:orders Pub Deny", "Group:g Sub Deny", "Group:g All"},
	"near":      {"* All Allow 127.0.0.0/8", "Topic:orders All Deny 192.0.2.7", "Topic:orders-eu All Deny 127.0.0.1"},
	"far":       {"* All Allow 192.0.2.0/24 ::1"},
	"fallback":  {"Topic:* Pub Deny", "Group:* Sub"},
	"disabled":  {"* All"},
}

// administration makes those users, and tries the rules of each request on others.
func administration() (steps []step) {
	as := func(user string, requests ...wire.Command) {
		for _, request := range requests {
			steps = append(steps, step{user, request})
		}
	}
	as("root", plain(wire.ListACLs), user(wire.CreateUser, "none", ""))
	for _, name := range slices.Sorted(maps.Keys(policies)) {
		as("root", user(wire.CreateUser, name, ""), grant(wire.CreateACL, name, "", policies[name]...))
	}
	ofX := plain(wire.GetACL, "subject", "User:x")
	as("root",
		grant(wire.CreateACL, "fallback", "default", "Topic:orders All", "Group:g All Deny"),
		wiretest.Request(wire.UpdateUser, `{"userStatus":"DISABLE"}`, "username", "disabled"),

		user(wire.CreateUser, "x", `,"userType":"normal"`), user(wire.CreateUser, "x", ""), user(wire.CreateUser, "", ""),
		wiretest.Request(wire.CreateUser, `{"password":" "}`, "username", "blank"), user(wire.UpdateUser, "unknown", ""),
		plain(wire.GetUser, "username", "x"), plain(wire.GetUser, "username", "unknown"), plain(wire.GetUser, "username", " "),
		plain(wire.DeleteUser, "username", "unknown"), plain(wire.ListUsers, "filter", "e"), plain(wire.ListUsers, "filter", "E"),

		ofX, plain(wire.GetACL, "subject", "User:unknown"), plain(wire.DeleteACL, "subject", "User:x"), grant(wire.CreateACL, "unknown", "", "* All"),
		grant(wire.UpdateACL, "x", "", "topic:a pub,SUB allow 10.0.0.0/8", "Group:b* Sub"), ofX,
		grant(wire.CreateACL, "x", "Custom", "Topic:a Get Deny", "Topic:c All"), grant(wire.UpdateACL, "x", "Default", "Topic:a List"), ofX,
		grant(wire.CreateACL, "x", "", "Queue:a Pub"), grant(wire.CreateACL, "x", "", "Topic:a Any"), grant(wire.CreateACL, "x", "", "Topic:a Fly"),
		grant(wire.CreateACL, "x", "", "Topic:a Pub Maybe"), grant(wire.CreateACL, "x", "", "Topic:a Pub Allow 10.0.0.*"), grant(wire.CreateACL, "x", ""), ofX,
		plain(wire.ListACLs, "subjectFilter", "r:x"), plain(wire.ListACLs, "resourceFilter", "Topic:a"), plain(wire.ListACLs, "resourceFilter", "nothing"),
		plain(wire.DeleteACL, "subject", "User:x", "resource", "Topic:a"), plain(wire.DeleteACL, "subject", "User:x", "resource", "Topic:none"), ofX,
		plain(wire.DeleteACL, "subject", "User:x", "resource", "Topic:a", "policyType", "Default"), ofX,
		plain(wire.DeleteACL, "subject", "User:x"), ofX,
		grant(wire.CreateACL, "x", "", "* All"), plain(wire.DeleteUser, "username", "x"), user(wire.CreateUser, "x", ""), ofX,
	)
	as("cluster",
		user(wire.CreateUser, "y", ""), user(wire.UpdateUser, "y", ""), grant(wire.CreateACL, "y", "", "Topic:a Pub"), plain(wire.DeleteUser, "username", "y"),
		user(wire.CreateUser, "y", `,"userType":"Super"`), user(wire.UpdateUser, "x", `,"userType":"Super"`),
		user(wire.UpdateUser, "inner", ""), plain(wire.DeleteUser, "username", "inner"), plain(wire.GetUser, "username", "cluster"),
	)
	as("root", plain(wire.ListUsers), plain(wire.ListACLs))
	for _, topic := range topics {
		as("root", createTopic(topic))
	}
	return steps
}

var topics = []string{"orders", "orders-eu", "other", "%RETRY%g", "%DLQ%g"}

func createTopic(name string) wire.Command {
	return plain(wire.UpdateTopic, "topic", name, "defaultTopic", "TBW102", "readQueueNums", 1, "writeQueueNums", 1, "perm", 6, "topicFilterType", "SINGLE_TAG", "order", false)
}

// trials has each user make each request that RocketMQ checks.
func trials() (steps []step) {
	group := []any{"consumerGroup", "g", "group", "g", "clientId", "c"}
	requests := []wire.Command{
		plain(wire.BrokerStatus), plain(wire.ProducerConnections, "producerGroup", "p"), plain(wire.ListUsers, "filter", "nobody"), plain(wire.DeleteUser, "username", "unknown"),
		plain(wire.ConsumerList, group...), plain(wire.ConsumerConnections, group...), plain(wire.GroupConfig, group...), plain(wire.ConsumeStats, group...),
		plain(wire.DeleteGroup, "groupName", "gone"), plain(wire.DeleteTopic, "topic", "orders-gone"),
		wiretest.Request(wire.Heartbeat, `{"clientID":"p","producerDataSet":[{"groupName":"p"}]}`),
	}
	for _, topic := range topics {
		q := silo.Queue{Topic: topic}
		at := append([]any{"topic", topic, "queueId", 0, "timestamp", 0, "commitOffset", 0}, group...)
		requests = append(requests,
			wiretest.Send(q, "m", "defaultTopic", "TBW102", "defaultTopicQueueNums", 1, "producerGroup", "p"),
			wiretest.Pull(q, 0, "commitOffset", 0, "suspendTimeoutMillis", 0, "subVersion", 0), createTopic(topic),
			plain(wire.QueryOffset, at...), plain(wire.UpdateOffset, at...), plain(wire.MaxOffset, at...), plain(wire.OffsetByTime, at...),
			plain(wire.EarliestTime, at...), plain(wire.TopicStats, at...), plain(wire.TopicConfig, at...), plain(wire.GroupsOfTopic, at...),
			plain(wire.ResetOffsets, append(at, "isForce", true)...),
			wiretest.Request(wire.Heartbeat, `{"clientID":"c","consumerDataSet":[{"groupName":"g","consumeType":"CONSUME_ACTIVELY","messageModel":"CLUSTERING",`+
				`"consumeFromWhere":"CONSUME_FROM_FIRST_OFFSET","subscriptionDataSet":[{"topic":"`+topic+`","subString":"*"}]}]}`),
		)
		if !strings.HasPrefix(topic, "%RETRY%") { // RocketMQ checks a query of it as a topic's, and Silo as the group's
			requests = append(requests, plain(wire.QueryByKey, "topic", topic, "key", "k", "maxNum", 1, "beginTimestamp", 0, "endTimestamp", 1),
				plain(wire.Ack, append(at, "offset", 0, "extraInfo", "0 0 0 0 0 broker-a 0 0")...))
		}
	}
	for _, name := range append(slices.Sorted(maps.Keys(policies)), "root", "none", "unknown", "") {
		for _, request := range requests {
			steps = append(steps, step{name, request})
		}
	}
	return steps
}

func answers(t *testing.T, addr string, steps []step) (all []wiretest.Frame) {
	c := wiretest.Dial(t, addr)
	for _, s := range steps {
		answer := s.ask(c)
		if answer.Code < 0 {
			t.Fatalf("%v: %s", s, answer.Remark)
		}
		all = append(all, answer)
	}
	return all
}

// parsed returns a body in a form that does not depend on the order of its members.
func parsed(t *testing.T, body []byte) (value any) {
	if len(body) > 0 {
		st.Must(t, json.Unmarshal(body, &value))
	}
	return value
}

func TestUsersAgreeWithRocketMQAndAreTakenOver(t *testing.T) {
	ctx, dir := t.Context(), t.TempDir()
	theirs, err := rocketmq.StartBroker(ctx, dir, rocketmq.Config{Version: rocketmq.ServerV5, Settings: settings})
	st.Must(t, err)
	defer theirs.Kill()
	start := func(dir string) *siloserve.Server {
		server, err := siloserve.Start(ctx, siloserve.Config{Dir: dir, Settings: settings, Log: siloserve.LogOnFailure(t, "Silo")})
		st.Must(t, err)
		t.Cleanup(server.Kill)
		return server
	}

	steps := administration()
	want := answers(t, theirs.Addr, steps)
	for i, got := range answers(t, start(t.TempDir()).BrokerAddr, steps) {
		st.WantEqual(t, fmt.Sprintf("the code for %v (%q, and RocketMQ's %q)", steps[i], got.Remark, want[i].Remark), got.Code, want[i].Code)
		st.WantEqual(t, fmt.Sprint("the body for ", steps[i]), parsed(t, got.Body), parsed(t, want[i].Body))
	}
	lists := []step{{"root", plain(wire.ListUsers)}, {"root", plain(wire.ListACLs)}}
	listed := answers(t, theirs.Addr, lists)
	steps = trials()
	want = answers(t, theirs.Addr, steps)

	var refusal bytes.Buffer
	if _, err := siloserve.Start(ctx, siloserve.Config{Dir: dir, Settings: settings, Log: &refusal}); err == nil || !strings.Contains(refusal.String(), "silo admin user import "+dir+" --broker") {
		t.Fatalf("before the import, Silo's start ends with %v:\n%s", err, &refusal)
	}
	run := func(args ...string) {
		binary, err := siloserve.Binary()
		st.Must(t, err)
		command := exec.CommandContext(ctx, binary, args...)
		command.Env = []string{"SILO_ACCESS_KEY=root", "SILO_SECRET_KEY=root-密码"}
		if out, err := command.CombinedOutput(); err != nil || bytes.Contains(out, []byte("ACL 2.0")) {
			t.Fatalf("silo %v: %v\n%s", args, err, out)
		}
	}
	run("admin", "user", "import", dir, "--broker", theirs.Addr)
	st.Must(t, theirs.Stop())

	ours := start(dir)
	for i, got := range answers(t, ours.BrokerAddr, lists) {
		st.WantEqual(t, fmt.Sprint("the imported ", lists[i]), parsed(t, got.Body), parsed(t, listed[i].Body))
	}
	denied := 0
	for i, got := range answers(t, ours.BrokerAddr, steps) {
		isDenied := want[i].Code == wire.NoPermission
		if (got.Code == wire.NoPermission) != isDenied || isDenied && steps[i].user == "root" {
			t.Errorf("%v:\nSilo: %d %s\nRocketMQ: %d %s", steps[i], got.Code, got.Remark, want[i].Code, want[i].Remark)
		} else if isDenied {
			denied++
		}
	}
	t.Logf("both deny %d of %d requests", denied, len(steps))
	st.Must(t, ours.Stop())
	run("verify", dir)
}
