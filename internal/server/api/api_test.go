package api_test

import (
	"strings"
	"testing"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/server/api"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/test/coretest"
	st "github.com/silo/silo/internal/test/storetest"
)

func TestARequestIsTakenWholeOrNotAtAll(t *testing.T) {
	b := coretest.Start(t, coretest.Setup{})
	call := func(name, request string) (any, error) {
		op, err := api.Find(name)
		if err != nil {
			return nil, err
		}
		return op.Call(t.Context(), b.Core, b.Caller(""), []byte(request))
	}
	st.WantError(t, st.ErrorOf(call("makeTopic", `{}`)), fault.ErrUnsupported, "makeTopic")
	st.WantError(t, st.ErrorOf(call("createTopic", `{"topic":"a","queus":1}`)), fault.ErrInvalid, "queus")
	st.WantError(t, st.ErrorOf(call("createTopic", `{"topic":"b"} {"topic":"c"}`)), fault.ErrInvalid, "more follows")
	st.WantError(t, st.ErrorOf(call("sendMessage", `{"topic":"orders","body":"\\","keys":[`+strings.Repeat(`"",`, 1<<16)+`""]}`)), fault.ErrInvalid, "values")
	st.Must(t, st.ErrorOf(call("sendMessage", `{"topic":"orders","body":"\"`+strings.Repeat(",", 1<<16)+`"}`)))
	st.Must(t, st.ErrorOf(call("createTopic", `{"topic":"d"}`+"\r\n")))

	topics, err := call("listTopics", "")
	st.Must(t, err)
	st.WantEqual(t, "the topics, orders and d", topics.(core.Page[core.TopicRow]).Total, 2)
}
