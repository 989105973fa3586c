package grpc

import (
	"context"
	"crypto/hmac"
	"crypto/sha1"
	"encoding/hex"
	"net/netip"
	"strings"
	"time"

	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/core"
	pb "github.com/silo/silo/internal/server/grpc/rocketmqpb"
	"github.com/silo/silo/internal/server/grpc/transport"
	"github.com/silo/silo/internal/server/members"
)

// call is a call whose client has been authenticated.
type call struct {
	*service
	ctx       context.Context
	transport *transport.Call
	clientID  string
	from      core.Caller
	// expandedBytes is the size of the compressed bodies that the call has sent so far, once expanded.
	expandedBytes int
}

// begin admits a call. It returns the call with any error too, so that its refusal can be counted.
func (s *service) begin(ctx context.Context) (*call, error) {
	c := &call{service: s, ctx: ctx, transport: transport.CallOf(ctx)}
	c.from = core.Caller{Session: peer{c.transport.Conn()}, Memory: c.transport}
	if err := c.transport.Refusal(); err != nil {
		return c, err
	}
	c.clientID = c.transport.Header("x-mq-client-id")
	if isBlank(c.clientID) || len(c.clientID) > members.MaxIDBytes {
		return c, refuse(pb.Code_CLIENT_ID_REQUIRED, "the call needs the metadata x-mq-client-id, with 1 to %d bytes", members.MaxIDBytes)
	}
	return c, c.authenticate()
}

func (c *call) authenticate() (err error) {
	var key, signature string
	if c.Core.HasAccessControl() {
		key, signature = parseAuthorization(c.transport.Header("authorization"))
	}
	c.from.Account, err = c.Core.Authenticate(c.transport.Conn().Addr().Addr(), 0, key, func(secret string) bool {
		// Clients sign their local time and call it UTC, so its age can't be checked.
		signed := c.transport.Header("x-mq-date-time")
		mac := hmac.New(sha1.New, []byte(secret))
		mac.Write([]byte(signed))
		given, err := hex.DecodeString(signature)
		return err == nil && signed != "" && hmac.Equal(given, mac.Sum(nil))
	})
	return err
}

// parseAuthorization reads
//
//	MQv2-HMAC-SHA1 Credential=<key>[/...], SignedHeaders=x-mq-date-time, Signature=<hex>
func parseAuthorization(header string) (key, signature string) {
	_, fields, _ := strings.Cut(header, " ")
	for field := range strings.SplitSeq(fields, ",") {
		switch name, value, _ := strings.Cut(strings.TrimSpace(field), "="); name {
		case "Credential":
			key, _, _ = strings.Cut(value, "/")
		case "Signature":
			signature = value
		}
	}
	return key, signature
}

// count tells the metrics of a status that is a failure.
func (c *call) count(status *pb.Status) {
	if code := status.GetCode(); code != pb.Code_OK && code != pb.Code_MESSAGE_NOT_FOUND {
		c.transport.CountRefusal()
	}
}

// warn logs once a minute at most, because its causes repeat with each attempt.
func (s *service) warn(message string, args ...any) {
	if minute := time.Now().Unix() / 60; s.warnedAt.Swap(minute) != minute {
		s.Core.Config().Logger.Warn(message, args...)
	}
}

// peer is the [members.Session] of a call that joins no group.
type peer struct{ conn *transport.Conn }

func (p peer) Addr() netip.AddrPort    { return p.conn.Addr() }
func (peer) Notify(members.Event) bool { return false }

func isBlank(text string) bool { return strings.TrimSpace(text) == "" }

// topicName returns the name of a topic that a gRPC client may use.
func topicName(topic *pb.Resource) (string, error) {
	name := topic.GetName()
	if err := record.ValidateTopic(name); err != nil {
		return "", refuse(pb.Code_ILLEGAL_TOPIC, "%v", err)
	}
	if record.IsSystemTopic(name) {
		return "", refuse(pb.Code_ILLEGAL_TOPIC, "the topic %s is the broker's own; use another", name)
	}
	return name, nil
}

// groupName returns the name of a consumer group that a gRPC client may use.
func groupName(group *pb.Resource) (string, error) {
	name := group.GetName()
	if err := record.ValidateGroup(name); err != nil {
		return "", refuse(pb.Code_ILLEGAL_CONSUMER_GROUP, "%v", err)
	}
	if strings.HasPrefix(name, "CID_RMQ_SYS_") {
		return "", refuse(pb.Code_ILLEGAL_CONSUMER_GROUP, "the group %s is the broker's own; use another", name)
	}
	return name, nil
}

func groupTopic(group, topic *pb.Resource) (of core.GroupTopic, err error) {
	if of.Topic, err = topicName(topic); err == nil {
		of.Group, err = groupName(group)
	}
	return of, err
}
