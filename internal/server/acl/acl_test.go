package acl

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/silo/silo/internal/record"
)

const sample = `# accounts
globalWhiteRemoteAddresses:
  - 10.10.103.*
accounts:
  - accessKey: billing
    secretKey: 0123hush
    whiteRemoteAddress:
    admin: false
    defaultTopicPerm: SUB # note
    defaultGroupPerm: DENY
    topicPerms:
      - wages=DENY
      - orders=PUB|SUB
    groupPerms:
      - own=SUB
  - accessKey: operator
    secretKey: 01234567
    admin: true
`

func edited(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(sample) }

func mustParse(t *testing.T, text string) *Plain {
	t.Helper()
	list, err := parse([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return list
}

func TestTheFileHoweverItWasSaved(t *testing.T) {
	wide := func(order binary.AppendByteOrder) (text []byte) {
		for _, unit := range utf16.Encode([]rune("\ufeff" + sample)) {
			text = order.AppendUint16(text, unit)
		}
		return text
	}
	for name, text := range map[string]string{
		"as it is":           sample,
		"CRLF and a mark":    "\ufeff" + edited("\n", "\r\n"),
		"CR":                 edited("\n", "\r"),
		"UTF-16LE":           string(wide(binary.LittleEndian)),
		"UTF-16BE":           string(wide(binary.BigEndian)),
		"GBK comments":       edited("# accounts", "# \xd5\xcb\xbb\xa7", "# note", "# \xc2\x85\xb6\xa9\xb5\xa5"),
		"letter case":        edited("accessKey", "AccessKey", "DENY", "deny", "true", "TRUE", "PUB|SUB", "Sub|Pub"),
		"spacing":            edited("=PUB|SUB", " = PUB | SUB ", ": 0123hush", ":\t0123hush\t", "# accounts", "  # accounts\n  "),
		"tabs on idle lines": edited("    secretKey", "\t\n\t# key\n \t\r\n    secretKey") + "\t",
		"quotes":             edited("true", `"true"`, "0123hush", "'0123hush'"),
		"document marks":     "---\n" + sample + "dataVersion:\n- {counter: 1}\n---\n",
		"a retry topic":      edited("    groupPerms:\n", "", "own=SUB", `"%RETRY%own=SUB"`),
	} {
		t.Run(name, func(t *testing.T) {
			list := mustParse(t, text)
			billing, operator := list.Account("billing"), list.Account("operator")
			if billing.secret != "0123hush" || operator.secret != "01234567" || billing.admin || !operator.admin ||
				billing.topics.of("wages") != 0 || billing.topics.of("orders") != Publish|Subscribe || billing.topics.of("other") != Subscribe ||
				billing.groups.of("own") != Subscribe || billing.groups.of("other") != 0 || !list.trusted.match(netip.MustParseAddr("10.10.103.9")) {
				t.Errorf("got %+v and %+v", billing, operator)
			}
		})
	}
}

func TestRefusalsNameTheLineAndNoSecret(t *testing.T) {
	for text, want := range map[string]string{
		"```yaml\n" + sample:                          "no Markdown",
		sample + "---\naccounts:\n":                   "line 19: a second document",
		"secretKey=0123hush":                          "line 1: plain_acl.yml: write lines of KEY: VALUE",
		"accounts: 0123hush":                          "line 1: accounts: write a list",
		"accounts: [{secretKey:0123hush}]":            "line 1: the key is unknown",
		edited("    secretKey", "\tsecretKey"):        "line 5: this is not YAML: found a tab",
		edited(": 0123hush", ":0123hush"):             "plain space after each :",
		edited("0123hush", "*0123hush"):               "this is not YAML: unknown anchor referenced; check",
		edited("0123hush", `"0123hush`):               "line 6: this is not YAML: found unexpected end of stream",
		edited("0123hush", "!0123hush"):               "line 6: secretKey: write one value, in quotes",
		edited("0123hush", "&0123hush x"):             "line 6: secretKey: write one value, in quotes",
		edited("0123hush", "#0123hush"):               "line 5: account: it needs",
		edited("0123hush", "0123hush\xe9"):            "line 6: secretKey: the value has a character",
		edited("0123hush", "\u200b0123hush"):          "line 6: secretKey: the value has a character",
		edited("0123hush", "“0123hush”"):              "line 6: secretKey: curly quotes",
		edited("0123hush", "0123hush ＃密码"):            "line 6: secretKey: the value runs on",
		edited("    admin: true", "      admin:true"): "line 17: secretKey: the value runs on",
		edited(": 0123hush", "：0123hush"):             "full-width",
		edited("false", "0123hush"):                   "line 8: admin: write true or false",
		edited("topicPerms", "topicPerm"):             "line 11: the key is unknown",
		edited("wages=DENY", "wages=NONE"):            "line 12: topicPerms: the permission must be",
		edited("wages=DENY", "wages: DENY"):           "line 12: topicPerms: write one value",
		edited("wages=DENY", "wage*=DENY"):            "no wildcards",
		edited("wages=DENY", "a,b=DENY"):              "one whole name",
		edited("wages=DENY", "orders=DENY"):           "line 13: topicPerms: an earlier line",
		edited("operator", "billing"):                 "line 16: account: an earlier account",
		edited("- accessKey: o", "  accessKey: o"):    "line 16: accessKey is given twice",
		edited("103.*", "103.0/24"):                   "line 3: globalWhiteRemoteAddresses: write an address",
	} {
		if _, err := parse([]byte(text)); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hush") {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(sample)
	f.Add("accounts: &a [*a]")
	f.Fuzz(func(t *testing.T, text string) {
		list, err := parse([]byte(text))
		if err != nil {
			return
		}
		for key, a := range list.accounts {
			if key == "" || a.secret == "" {
				t.Error("an account without an access key or a secret key is accepted")
			}
		}
	})
}

func TestAddresses(t *testing.T) {
	for _, c := range []struct{ pattern, in, out string }{
		{"10.0.0.7", "10.0.0.7", "10.0.0.70"},
		{"10.0.*.*", "10.0.255.0", "10.1.0.0"},
		{"10.0.0.1-9", "10.0.0.9", "10.0.0.10"},
		{"10.0.0.{1,3}, 10.0.1.1", "10.0.0.3", "10.0.0.2"},
		{"10.0.0.1,::1", "::1", "::a00:1"},
	} {
		var set addresses
		if err := set.add(c.pattern); err != nil || !set.match(netip.MustParseAddr(c.in)) || set.match(netip.MustParseAddr(c.out)) {
			t.Errorf("%+v does not hold (%v)", c, err)
		}
	}
	for _, pattern := range []string{"10.0.*", "10.0.0.256", "10.0.0.9-1", "10.0.0.{1", "localhost", "fe80::*"} {
		if new(addresses).add(pattern) == nil {
			t.Errorf("%s is accepted", pattern)
		}
	}
}

func TestRights(t *testing.T) {
	list := mustParse(t, sample)
	for topic, want := range map[string]Action{
		"orders": Publish | Subscribe, "wages": 0, "other": Subscribe, record.TraceTopic: Publish | Subscribe,
		record.TraceTopic + "_app": Subscribe, // as in RocketMQ, only the usual trace topic is open to all
		"%RETRY%own":               Publish | Subscribe, "%RETRY%other": 0, "%DLQ%own": Subscribe, "%DLQ%other": 0,
		record.ScheduleTopic: 0, record.HalfTopic: 0, record.DiscardTopic: 0,
	} {
		for _, need := range []Action{Publish, Subscribe} {
			if err := list.Account("billing").Topic(topic, need); (err == nil) != (want&need != 0) {
				t.Errorf("%v on %v: got %v", need, topic, err)
			}
			if err := list.Account("operator").Topic(topic, need); err != nil {
				t.Error(err)
			}
		}
	}
}

func TestRightsOfProducersAndToDeadLetters(t *testing.T) {
	for rights, want := range map[string]struct{ producer, deadLetters bool }{
		"":                      {false, true},
		"admin: true":           {true, true},
		"defaultTopicPerm: PUB": {true, true},
		"defaultTopicPerm: SUB, groupPerms: [g=PUB|SUB]":     {false, true},
		"topicPerms: [a=DENY, b=PUB, '%DLQ%other=DENY']":     {true, true},
		"topicPerms: ['%DLQ%g=SUB']":                         {false, true},
		"defaultTopicPerm: PUB, topicPerms: ['%DLQ%g=DENY']": {true, false},
	} {
		a := mustParse(t, "accounts: [{accessKey: k, secretKey: s, "+rights+"}]").Account("k")
		if (a.Producer() == nil) != want.producer || (a.DeadLetters("g") == nil) != want.deadLetters {
			t.Errorf("%q: got %v and %v, want %+v", rights, a.Producer(), a.DeadLetters("g"), want)
		}
	}
}

func TestAuthenticateNeedsAKnownKeyAndItsSecret(t *testing.T) {
	list := mustParse(t, sample)
	for _, c := range []struct {
		key, secret string
		valid       bool
	}{{"billing", "0123hush", true}, {"billing", "wrong", false}, {"operator", "0123hush", false}, {"nobody", "0123hush", false}, {"", "", false}} {
		account, err := list.Authenticate(netip.Addr{}, c.key, func(secret string) bool { return secret == c.secret })
		if c.valid && (err != nil || account.Key() != c.key) || !c.valid && !errors.Is(err, ErrDenied) {
			t.Errorf("%+v: got %q and %v", c, account.Key(), err)
		}
	}
}
