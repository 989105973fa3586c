package brokerconf

import (
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/jsonfile"
	"github.com/silo/silo/internal/server/acl"
)

// This file has the keys of ACL 2.0. A bad value stops only a broker that authenticates:
// any other has always ignored them.

const (
	initialUserKey = "initAuthenticationUser"
	innerUserKey   = "innerClientAuthenticationCredentials"
)

// secretKeys have passwords in their values, which no message may show.
var secretKeys = []string{initialUserKey, innerUserKey}

// authClasses has the classes of RocketMQ's own that each key may name, below authPackage.
var authClasses = map[string][]string{
	"authenticationProvider":         {"authentication.provider.DefaultAuthenticationProvider"},
	"authorizationProvider":          {"authorization.provider.DefaultAuthorizationProvider"},
	"authenticationMetadataProvider": {"authentication.provider.LocalAuthenticationMetadataProvider"},
	"authorizationMetadataProvider":  {"authorization.provider.LocalAuthorizationMetadataProvider"},
	"authenticationStrategy":         {"authentication.strategy.StatelessAuthenticationStrategy", "authentication.strategy.StatefulAuthenticationStrategy"},
	"authorizationStrategy":          {"authorization.strategy.StatelessAuthorizationStrategy", "authorization.strategy.StatefulAuthorizationStrategy"},
}

const authPackage = "org.apache.rocketmq.auth."

// readTogether is the rule for a key that resolveAuth reads.
func readTogether(*Config, setting) error { return nil }

func (c *Config) resolveAuth() {
	auth := &c.Broker.Auth
	if auth.Authorize && !auth.Authenticate {
		c.Unserved = errors.Join(c.Unserved, c.given["authorizationEnabled"].fail(fault.ErrUnsupported,
			"Silo does not apply the policies of ACL 2.0 to a name that anybody could claim; set authenticationEnabled=true too"))
	}
	problems := make([]error, 4)
	auth.Initial, problems[0] = c.given[initialUserKey].credentials("username", "password")
	auth.Inner, problems[1] = c.given[innerUserKey].credentials("accessKey", "secretKey")
	if auth.Authenticate {
		auth.Unsigned, problems[2] = c.given["authenticationWhitelist"].requestCodes()
		auth.Unchecked, problems[3] = c.given["authorizationWhitelist"].requestCodes()
	}
	if auth.Authorize && slices.ContainsFunc(auth.Unsigned, func(code int) bool { return !slices.Contains(auth.Unchecked, code) }) {
		problems = append(problems, c.given["authenticationWhitelist"].fail(fault.ErrUnsupported,
			"a request without an account has no policies; list each of these codes in authorizationWhitelist too, or remove it"))
	}
	for _, key := range slices.Sorted(maps.Keys(authClasses)) {
		s, given := c.given[key]
		if given && !slices.ContainsFunc(authClasses[key], func(class string) bool { return s.value == authPackage+class }) {
			problems = append(problems, s.fail(fault.ErrUnsupported, "Silo runs no Java classes, and does only what "+authPackage+authClasses[key][0]+" does; name that, or remove the line"))
		}
	}
	problem := errors.Join(problems...)
	if auth.Authenticate {
		c.Unserved = errors.Join(c.Unserved, problem)
	} else if problem != nil {
		c.logger.Warn(problem.Error())
	}
	auth.Keep = auth.Authenticate || problem == nil && c.given["authenticationMetadataProvider"].value != ""

	// RocketMQ 5.5 ignores aclEnable, and a forgotten plain_acl.yml would let in accounts that it kept out.
	if auth.Authenticate && c.Broker.ACL {
		c.Broker.ACL = false
		c.notHonoured(c.given["aclEnable"], "with authenticationEnabled=true, plain_acl.yml is read only if --acl names it")
	}
}

// credentials reads a JSON object with two members, or nothing.
func (s setting) credentials(name, password string) (acl.Credentials, error) {
	if s.value == "" {
		return acl.Credentials{}, nil
	}
	var members struct{ Username, Password, AccessKey, SecretKey string }
	object, err := jsonfile.ParseLenient([]byte(s.value))
	if err == nil {
		object, err = object.Conform(&members)
	}
	if err == nil {
		err = object.Decode(&members)
	}
	who := acl.Credentials{Name: members.Username, Password: members.Password}
	if s.key == innerUserKey {
		who = acl.Credentials{Name: members.AccessKey, Password: members.SecretKey}
	}
	if err != nil || strings.TrimSpace(who.Name) == "" || strings.TrimSpace(who.Password) == "" {
		// Neither err nor the hints of want are shown, since they quote the value.
		return acl.Credentials{}, s.fail(fault.ErrInvalid, `the value must be {"`+name+`":"NAME","`+password+`":"PASSWORD"}, on one line and with no comment after it`)
	}
	return who, nil
}

// requestCodes reads a white list. It can't open the management of accounts, or Silo's own
// requests, of which one carries every operation.
func (s setting) requestCodes() (codes []int, err error) {
	for _, text := range strings.FieldsFunc(s.value, func(c rune) bool { return c == ',' || c == ' ' }) {
		code, err := strconv.Atoi(text)
		if err != nil || code <= 0 || code >= 3001 && code <= 3010 || code/1000 == 28 {
			return nil, s.want("request codes of the remoting protocol, separated by commas, and none of 3001 to 3010 or 28000 to 28999")
		}
		codes = append(codes, code)
	}
	return codes, nil
}
