package brokerconf

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/silo/silo/internal/server/acl"
)

const authenticates = "authenticationEnabled=true\n"

// readAuth also returns the log, which like the refusal must not have the password hush.
func readAuth(t *testing.T, text string) (*Config, string) {
	t.Helper()
	var log strings.Builder
	config, err := read("broker.conf", strings.NewReader(text), slog.New(slog.NewTextHandler(&log, nil)))
	if err != nil {
		t.Fatal(err)
	}
	if said := fmt.Sprint(&log, config.Unserved); strings.Contains(said, "hush") {
		t.Errorf("the password is in %s", said)
	}
	return config, log.String()
}

func TestTheKeysOfACL2(t *testing.T) {
	config, log := readAuth(t, "\ufeffauthenticationEnabled = TRUE\r\nauthorizationEnabled=true\r\naclEnable=true\r\n"+
		`initAuthenticationUser={"username":"old","password":"hush"}`+"\r\n"+
		`initAuthenticationUser = {"username": "root", "password": 12345678}`+"\r\n"+
		`innerClientAuthenticationCredentials={"accessKey":"inner","secretKey":"hush #1"}`+"\r\n"+
		"authenticationWhitelist=28\nauthorizationWhitelist=28, 31,\nauthorizationStrategy="+authPackage+"authorization.strategy.StatefulAuthorizationStrategy")
	want := acl.Settings{
		Keep: true, Authenticate: true, Authorize: true, Unsigned: []int{28}, Unchecked: []int{28, 31},
		Initial: acl.Credentials{Name: "root", Password: "12345678"}, Inner: acl.Credentials{Name: "inner", Password: "hush #1"},
	}
	if diff := cmp.Diff(want, config.Broker.Auth); diff != "" || config.Unserved != nil {
		t.Errorf("got %v and\n%s", config.Unserved, diff)
	}
	if config.Broker.ACL || !strings.Contains(log, "aclEnable is not honoured") {
		t.Errorf("aclEnable counts, or the log does not say that it doesn't:\n%s", log)
	}
}

func TestBadKeysOfACL2StopOnlyABrokerThatAuthenticates(t *testing.T) {
	for line, words := range map[string]string{
		`initAuthenticationUser={"username":"root","password":"hush"} # mine`:  "no comment",
		`initAuthenticationUser={"username":"root","pasword":"hush"}`:          `"password":"PASSWORD"`,
		`innerClientAuthenticationCredentials=inner:hush`:                      `"secretKey":"PASSWORD"`,
		"authenticationProvider=com.example.Ldap":                              "authenticationProvider=com.example.Ldap",
		"authorizationWhitelist=10,3001":                                       "none of 3001",
		`authorizationWhitelist=10 initAuthenticationUser={"password":"hush"}`: "request codes",
		"authorizationWhitelist=28082":                                         "28000",
		"authenticationWhitelist=apache.rocketmq.v2.QueryRouteRequest":         "request codes",
	} {
		if config, _ := readAuth(t, authenticates+line); !strings.Contains(fmt.Sprint(config.Unserved), words) {
			t.Errorf("%s: got %v, want %s", line, config.Unserved, words)
		}
		if config, _ := readAuth(t, line); config.Unserved != nil || config.Broker.Auth.Keep {
			t.Errorf("%s alone: got %v", line, config.Unserved)
		}
	}
	if config, _ := readAuth(t, authenticates+"authorizationEnabled=true\nauthenticationWhitelist=10"); !strings.Contains(fmt.Sprint(config.Unserved), "authorizationWhitelist too") {
		t.Errorf("a code that only needs no signature: got %v", config.Unserved)
	}
}

func TestARequestCantConfirmAPassword(t *testing.T) {
	const value = `{"username":"root","password":"hush"}`
	config, _ := readAuth(t, authenticates+initialUserKey+"="+value)
	running, err := NewRunning(config, nil, nil)
	if err == nil {
		_, err = running.WithRequest(map[string]string{initialUserKey: value}, nil, "u")
	}
	if text := fmt.Sprint(err); !strings.Contains(text, "restart") || strings.Contains(text, "hush") {
		t.Errorf("got %v", err)
	}
}
