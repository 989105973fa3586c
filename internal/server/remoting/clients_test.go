package remoting

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/silo/silo/internal/server/catalog"
	"github.com/silo/silo/internal/server/members"
	"github.com/silo/silo/internal/server/remoting/wire"
)

func TestEachClientsHeartbeatMeansTheSame(t *testing.T) {
	want := []members.Consumer{{
		Group: "g", Type: "CONSUME_PASSIVELY", Model: "BROADCASTING", From: "CONSUME_FROM_FIRST_OFFSET",
		Subscriptions: []members.Subscription{{Expression: "a", Version: 1700000000000, Topic: "t"}},
	}}
	for client, body := range map[string]string{
		"C++": `{"clientID":"a@1","consumerDataSet":[{"consumeFromWhere":4,"consumeType":1,"groupName":"g","messageModel":0,
			"subscriptionDataSet":[{"codeSet":[97],"subString":"a","subVersion":"1700000000000","tagsSet":["a"],"topic":"t"}]}]}` + "\n",
		"Go": `{"clientID":"a@1","producerDataSet":[],"consumerDataSet":[{"groupName":"g","consumeType":"CONSUME_PASSIVELY",
			"messageModel":"BroadCasting","consumeFromWhere":"CONSUME_FROM_FIRST_OFFSET","unitMode":false,
			"subscriptionDataSet":[{"topic":"t","subString":"a","codeSet":["97"],"subVersion":1700000000000}]}]}`,
		".NET": `{"ClientID":"a@1","ProducerDataSet":null,"ConsumerDataSet":[{"ConsumeFromWhere":"CONSUME_FROM_FIRST_OFFSET",
			"ConsumeType":"CONSUME_PASSIVELY","GroupName":"g","MessageModel":"BROADCASTING",
			"SubscriptionDataSet":[{"Topic":"t","SubString":"a","TagsSet":null,"FilterClassSource":null,"SubVersion":1700000000000}]}]}`,
	} {
		var beat heartbeatBody
		if err := decodeText(wire.Heartbeat, body, &beat); err != nil || beat.ClientID != "a@1" || !cmp.Equal(beat.Consumers, want) {
			t.Errorf("%s: got %+v, %v", client, beat, err)
		}
	}
}

func TestAnOrdinalOutOfRangeIsNamed(t *testing.T) {
	err := decodeText(wire.Heartbeat, `{"consumerDataSet":[{"messageModel":7}]}`, new(heartbeatBody))
	if !hasCode(err, wire.InvalidParameter) || !strings.Contains(err.Error(), "messageModel is 7, and must be from 0 to 2") {
		t.Errorf("got %v", err)
	}
}

func TestDecodeARegistrationLeniently(t *testing.T) {
	const body = `{"topicConfigSerializeWrapper":{"dataVersion":{"counter":"3"},
		"topicConfigTable":{"t":{"topicName":"t","perm":"6","order":1,"topicFilterType":1}}}}` + "\x00"
	want := Registration{Table: catalog.TopicTable{
		Version: catalog.DataVersion{Counter: 3},
		Topics:  map[string]catalog.Topic{"t": {Name: "t", Perm: catalog.Read | catalog.Write, Order: true, FilterType: "MULTI_TAG"}},
	}}
	var got Registration
	if err := decodeText(wire.RegisterBroker, body, &got); err != nil || !cmp.Equal(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

// A member that kept a client's spelling would make the file unreadable at the next start.
func TestDecodeSpellsAGroupAsItsFileDoes(t *testing.T) {
	request := new(wire.Request)
	request.Body = []byte(`{"GroupName":17,"ConsumeEnable":"false","retryMaxTimes":null,"consumeTimeoutMinute":5,}`)
	got, want := catalog.NewGroup(""), catalog.NewGroup("17")
	want.MayConsume = false
	object, err := decode(request, &got)
	if text := string(object.Compact()); err != nil || !cmp.Equal(got, want) || text != `{"groupName":"17","consumeEnable":false,"consumeTimeoutMinute":5}` {
		t.Errorf("got %+v, %s, %v", got, text, err)
	}
}
