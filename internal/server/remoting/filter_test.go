package remoting

import (
	"fmt"
	"testing"

	"github.com/silo/silo/internal/server/remoting/wire"
	"github.com/silo/silo/internal/test/wiretest"
)

func TestTheCodesForSQLFilters(t *testing.T) {
	const good, bad, off = "price > 9", "price >", "enablePropertyFilter=false"
	for _, test := range []struct {
		conf, expression, remark string
		check, pull, byHeartbeat wire.Code
	}{
		{"", good, "", wire.Success, wire.Success, wire.Success},
		{"", bad, "character 8", wire.SubscriptionBad, wire.SubscriptionBad, wire.FilterDataNotExist},
		{off, good, off, wire.SystemError, wire.SystemError, wire.SystemError},
		{off, bad, "", wire.SystemError, wire.SubscriptionBad, wire.FilterDataNotExist},
	} {
		c := connect(t, test.conf)
		c.MustSend(orders, "cheap", "price", "5")
		c.MustSend(orders, "dear", "price", "50")
		subscription := fmt.Sprintf(`{"topic":"orders","expressionType":"SQL92","subString":%q}`, test.expression)
		c.Ask(wiretest.Request(wire.CheckClientConfig, `{"subscriptionData":`+subscription+`}`)).Want(test.check, test.remark)
		c.Ask(wiretest.Request(wire.CheckClientConfig, `{"subscriptionData":{"expressionType":"TAG","subString":"a"}}`)).WantSuccess()
		c.Ask(wiretest.Request(wire.Heartbeat, `{"clientID":"c","consumerDataSet":[{"groupName":"g","subscriptionDataSet":[`+subscription+`]}]}`)).WantSuccess()
		for _, pulled := range []wiretest.Frame{
			c.Ask(wiretest.Pull(orders, 0, "expressionType", "SQL92", "subscription", test.expression)).Want(test.pull, test.remark),
			// Go's push consumer says TAG whatever it has subscribed by.
			c.Ask(wiretest.Pull(orders, 0, "sysFlag", 0, "expressionType", "TAG")).Want(test.byHeartbeat, test.remark),
		} {
			if test.pull == wire.Success {
				pulled.WantBodies("dear")
			}
		}
	}
}
