package console

import (
	"net/http"
	"testing"

	"github.com/silo/silo/internal/server/api"
	"github.com/silo/silo/internal/test/coretest"
	st "github.com/silo/silo/internal/test/storetest"
)

func TestTheAPI(t *testing.T) {
	t.Parallel()
	s, root := start(t, setup{accounts: coretest.Accounts}), basic("root", "first")
	if s.get("/api/overview").want(http.StatusUnauthorized, `{"error":`).Header.Get("WWW-Authenticate") == "" {
		t.Error("a script is not asked for a password")
	}
	s.get("/api/overview", basic("root", "wrong")...).want(http.StatusUnauthorized)
	s.get("/api/overview", basic("user", "second")...).want(http.StatusForbidden)
	st.WantEqual(t, "the type", s.get("/api/overview", root...).want(http.StatusOK, `"brokerName":"broker-a"`).Header.Get("Content-Type"), "application/json")

	s.post("/api/createTopic", `{"topic":"payments","readQueues":7}`, root...).want(http.StatusOK)
	s.post("/api/showTopic", `{"topic":"payments"}`, root...).want(http.StatusOK, `"readQueues":7`)
	s.post("/api/createTopic", `{"topic":"payments"}`, root...).want(http.StatusConflict, "exists already")
	s.post("/api/showTopic", `{"topic":"missing"}`, root...).want(http.StatusNotFound, "missing")
	s.post("/api/showTopic", `{"name":"payments"}`, root...).want(http.StatusBadRequest, "unknown field")
	s.post("/api/missing", "", root...).want(http.StatusNotFound, "no operation")
	s.get("/api/listTopics?filter=pay", root...).want(http.StatusBadRequest, "takes no query")
	for _, operation := range api.All() {
		if operation.Writes {
			s.get("/api/"+operation.Name, root...).want(http.StatusMethodNotAllowed)
		}
	}
}
