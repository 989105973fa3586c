package goclient

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/admin"
	"github.com/apache/rocketmq-client-go/v2/primitive"

	"github.com/silo/silo/interop/siloserve"
)

func (r *rig) hasTopic(a admin.Admin, name string) bool {
	list, err := a.FetchAllTopicList(r.Context())
	r.ok(err)
	return slices.Contains(list.TopicList, name)
}

// createTopic reports whether that worked. The client drops the broker's answer.
func (r *rig) createTopic(a admin.Admin, name string) bool {
	r.ok(a.CreateTopic(r.Context(), admin.WithTopicCreate(name), admin.WithBrokerAddrCreate(r.server.BrokerAddr),
		admin.WithReadQueueNums(3), admin.WithWriteQueueNums(3)))
	return r.hasTopic(a, name)
}

func TestAdmin(t *testing.T) {
	r := start(t, nil)
	a := r.admin()
	r.equal("the topic is created", r.createTopic(a, "made"), true)
	all, err := a.FetchPublishMessageQueues(t.Context(), "made")
	r.ok(err)
	r.equal("its queues", all, []*primitive.MessageQueue{queue("made", 0), queue("made", 1), queue("made", 2)})
	clusters, err := a.FetchClusterList("made")
	r.ok(err)
	r.equal("its clusters", clusters, []string{"DefaultCluster"})
	r.ok(a.DeleteTopic(t.Context(), admin.WithTopicDelete("made")))
	r.equal("the topic is left", r.hasTopic(a, "made"), false)

	r.pusher("group", everything, accept)
	groups, err := a.GetAllSubscriptionGroup(t.Context(), r.server.BrokerAddr, patience)
	r.ok(err)
	g := groups.SubscriptionGroupTable["group"]
	r.equal("the group", []any{g.GroupName, g.ConsumeEnable, g.RetryMaxTimes}, []any{"group", true, 16})
}

func write(t *testing.T, name string, data []byte) string {
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

const accounts = `
accounts:
  - {accessKey: operator, secretKey: operator-secret, admin: true}
  - accessKey: application
    secretKey: application-secret
    topicPerms: [orders=PUB|SUB]
    groupPerms: [group=SUB]
  - accessKey: onlooker
    secretKey: onlooker-secret
    topicPerms: [orders=SUB]
    groupPerms: [onlookers=SUB]
`

// as returns a rig whose clients sign with that account.
func (r rig) as(key, secret string) *rig {
	r.credentials = primitive.Credentials{AccessKey: key, SecretKey: secret}
	return &r
}

func TestACL(t *testing.T) {
	r := start(t, quickChecks, "--acl", write(t, "plain_acl.yml", []byte(accounts)))
	application, onlooker := r.as("application", "application-secret"), r.as("onlooker", "onlooker-secret")
	for _, barred := range []*rig{r, r.as("application", "wrong-secret"), r.as("stranger", "stranger-secret"), onlooker} {
		p := barred.producer()
		_, err := p.SendSync(t.Context(), message(0, "barred"))
		r.refused(err, "CODE: 16")
		_, err = p.SendSync(t.Context(), message(0, "barred"), message(0, "batch"))
		r.refused(err, "CODE: 16")
	}

	p := application.producer()
	r.send(p, message(0, "a"))
	r.send(p, message(0, "b"), message(0, "c"))
	application.credentials.SecurityToken = "which this client does not sign"
	application.transact("unknown/commit")
	r.receives(application.pusher("group", everything, accept), "a", "b", "c", "unknown/commit")

	_, err := onlooker.puller("group", topic, everything).PullFrom(t.Context(), queue(topic, 0), 0, 1)
	r.refused(err, "Code: 16")
	result, err := onlooker.puller("onlookers", topic, everything).PullFrom(t.Context(), queue(topic, 0), 0, 1)
	r.ok(err)
	r.equal("what the onlooker reads", bodies(result.GetMessageExts()), []string{"a"})

	for key, allowed := range map[string]bool{"application": false, "operator": true} {
		a := r.as(key, key+"-secret").admin()
		// The client's admin signs nothing before this call.
		_, err := a.GetAllSubscriptionGroup(t.Context(), r.server.BrokerAddr, patience)
		r.equal(key+" lists groups and creates a topic", []bool{err == nil, r.createTopic(a, key)}, []bool{allowed, allowed})
	}
}

func tlsFlags(t *testing.T) []string {
	r := rig{T: t}
	cert, key, err := siloserve.WriteCertificate(t.TempDir())
	r.ok(err)
	return []string{"--tls-cert", cert, "--tls-key", key}
}

func TestTLSBesidePlainConnections(t *testing.T) {
	r := startAlone(t, nil, tlsFlags(t)...)
	r.send(r.producer(), message(0, "plain"))
	r.tls = true
	r.send(r.producer(), message(0, "secure"))
	r.receives(r.pusher("group", everything, accept), "plain", "secure")
}

func TestTLSRequired(t *testing.T) {
	r := startAlone(t, nil, append(tlsFlags(t), "--tls-required")...)
	if _, err := r.producer().SendSync(t.Context(), message(0, "plain")); err == nil {
		t.Error("a send without TLS was taken")
	}
	r.tls = true
	r.send(r.producer(), message(0, "secure"))
	r.receives(r.pusher("group", everything, accept), "secure")
	r.equal("the topic is created", r.createTopic(r.admin(), "made"), true)
}
