package broker

import (
	"net/http"
	"testing"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/test/coretest"
	st "github.com/silo/silo/internal/test/storetest"
)

func TestTheConsoleListensBeyondLoopbackOnlyIfAllowed(t *testing.T) {
	config := configured(t)
	config.ConsoleHosts = []string{"silo.test"}
	st.WantError(t, st.ErrorOf(Start(t.Context(), config)), silo.ErrInvalid, "(--console)")
	config.Console = ":0"
	st.WantError(t, st.ErrorOf(Start(t.Context(), config)), silo.ErrInvalid, "--console-public", "--acl")

	var log logs
	config.ConsolePublic, config.Logger = true, log.logger()
	st.Must(t, start(t, config).Close())
	log.want(t, "the console listens beyond loopback")

	config.ConsolePublic, config.ACLFile, config.HTTP = false, tempFile(t, "plain_acl.yml", coretest.Accounts), "127.0.0.1:0"
	b := start(t, config)
	defer http.DefaultClient.CloseIdleConnections()
	for url, status := range map[string]int{
		b.ConsoleURL() + "api/overview":            http.StatusUnauthorized,
		"http://" + b.HTTPAddr() + "/api/overview": http.StatusNotFound,
		"http://" + b.HTTPAddr() + "/":             http.StatusNotFound,
	} {
		response, err := http.Get(url)
		st.Must(t, err)
		st.Must(t, response.Body.Close())
		st.WantEqual(t, "the status of "+url, response.StatusCode, status)
	}
}
