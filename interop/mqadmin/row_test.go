package mqadmin

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/remoting/wire"
	"github.com/silo/silo/internal/test/wiretest"
	"github.com/silo/silo/interop/siloserve"
)

// This file plays the table of subcommands.

// row is one run of a subcommand. In its texts, $NAME is a value of the scene.
type row struct {
	command string
	lines   []string // that it prints, as patterns for missing
	absent  []string // texts that it does not print
	fails   bool     // it may print an exception
	repeats bool     // until it prints the lines
	file    string   // in $DIR, which it writes, and which counts as its output
	op      string   // of the driver, which stands in for it
	keep    string   // the name for the last word of its output
	// code is a request that the broker refuses by the name of feature.
	code    wire.Code
	feature string
}

func run(command string, lines ...string) row { return row{command: command, lines: lines} }

func refused(command, reason string) row {
	return row{command: command, lines: []string{"~" + reason + "~"}, fails: true}
}

func hidden(command, line string, code wire.Code, feature string) row {
	return row{command: command, lines: []string{line}, fails: true, code: code, feature: feature}
}

func (r row) without(texts ...string) row { r.absent = texts; return r }
func (r row) soon() row                   { r.repeats = true; return r }
func (r row) in(file string) row          { r.file = file; return r }
func (r row) by(op string) row            { r.op = op; return r }
func (r row) keeping(name string) row     { r.keep = name; return r }

// tableSettings are those of the scene's brokers. With a provider, they keep accounts without demanding one.
func tableSettings() map[string]string {
	return map[string]string{
		"mappedFileSizeCommitLog": "1048576", "traceTopicEnable": "true", "haListenPort": "0",
		"authenticationMetadataProvider": "org.apache.rocketmq.auth.authentication.provider.LocalAuthenticationMetadataProvider",
		"authorizationMetadataProvider":  "org.apache.rocketmq.auth.authorization.provider.LocalAuthorizationMetadataProvider",
	}
}

// scene is the values for the names in the table.
type scene map[string]string

func (s scene) expand(text string) string {
	return os.Expand(text, func(name string) string { return s["$"+name] })
}

func everySubcommand(c console) {
	listed := map[string]bool{}
	for _, r := range table {
		listed[strings.Fields(r.command)[0]] = true
	}
	inJar := slices.Sorted(strings.FieldsSeq(c.call("subcommands")))
	if inTable := slices.Sorted(maps.Keys(listed)); !slices.Equal(inTable, inJar) {
		c.Errorf("the table has the subcommands\n%v\nand mqadmin has\n%v", inTable, inJar)
	}
	s := c.setScene()
	defer c.call("stop", "shipping")
	for _, r := range table {
		c.play(r, s)
	}
}

func (c console) startAnother(settings map[string]string) *siloserve.Server {
	server, err := siloserve.Start(c.Context(), siloserve.Config{Dir: c.TempDir(), Settings: settings, Log: c.Output()})
	must(c.T, err)
	c.Cleanup(server.Kill)
	return server
}

func (c console) setScene() scene {
	replica := tableSettings()
	replica["brokerRole"], replica["brokerId"], replica["namesrvAddr"] = "SLAVE", "1", c.server.NamesrvAddr
	o := c.fill()
	_, offset, err := record.ParseID(o.offsetID)
	must(c.T, err)
	s := scene{
		"$N": c.server.NamesrvAddr, "$A": c.server.BrokerAddr, "$HA": c.server.HAAddr, "$STORE": c.dir, "$DIR": c.TempDir(),
		"$R": c.startAnother(replica).BrokerAddr, "$OTHER": c.startAnother(tableSettings()).BrokerAddr,
		"$ID": o.offsetID, "$KEY": o.uniqueKey, "$OFFSET": fmt.Sprint(offset), "$YEAR": time.Now().UTC().Format("2006"),
		"$TOPICLIST": c.writeFile(`[{"topicName":"listed","readQueueNums":2,"writeQueueNums":2}]`),
		"$GROUPLIST": c.writeFile(`[{"groupName":"listed","retryMaxTimes":5}]`),
		"$CLIENT":    c.consume("shipping", "*", "CLUSTERING"),
	}
	c.awaitBodies("shipping", "a0", "a1", "a2", "b0", "b1")
	c.awaitCaughtUp("shipping")

	broker := wiretest.Dial(c.T, c.server.BrokerAddr)
	audit := `{"clientID":"audit","consumerDataSet":[{"groupName":"audit","consumeType":"CONSUME_PASSIVELY","messageModel":"CLUSTERING"}]}`
	broker.Ask(wiretest.Request(wire.Heartbeat, audit)).WantSuccess()
	broker.Ask(wiretest.Request(wire.Unregister, "", "clientID", "audit", "consumerGroup", "audit")).WantSuccess()
	for id := range 2 {
		broker.Ask(wiretest.Request(wire.UpdateOffset, "", "consumerGroup", "audit", "topic", "orders", "queueId", id, "commitOffset", 1)).WantSuccess()
	}
	last := broker.Ask(wiretest.Pull(silo.Queue{Topic: "orders", ID: 1}, 1, "consumerGroup", "TOOLS_CONSUMER")).WantBodies("b1").Records()[0]
	s["$END"] = fmt.Sprint(last.LogOffset() + int64(len(last)))
	s["$TOPICS"] = fmt.Sprint(len(strings.Fields(c.mqadmin("topicList"))))

	segment, err := os.ReadFile(filepath.Join(c.dir, "commitlog", "00000000000000000000"))
	must(c.T, err)
	s["$SEGMENT"] = c.writeFile(string(segment)) // a copy, because the tool maps it for writing
	return s
}

func (c console) play(r row, s scene) {
	c.Helper()
	command, lines := s.expand(r.command), slices.Clone(r.lines)
	for i := range lines {
		lines[i] = s.expand(lines[i])
	}
	var printed, line string
	var lacks bool
	c.until(command+" prints "+strings.Join(lines, ", "), func() bool {
		printed = c.output(r, command, s)
		line, lacks = missing(printed, lines)
		return !lacks || !r.repeats
	})
	if lacks {
		c.Errorf("%s does not print %q", command, line)
	} else if !r.fails && strings.Contains(printed, "Exception:") {
		c.Errorf("%s has failed", command)
	}
	for _, text := range r.absent {
		c.lacks(printed, text)
	}
	if r.keep != "" {
		s[r.keep] = printed[strings.LastIndexByte(printed, ' ')+1:]
	}
	if r.code != 0 {
		wiretest.Dial(c.T, c.server.BrokerAddr).Ask(wiretest.Request(r.code, "")).Want(wire.NotSupported, r.feature)
	}
}

func (c console) output(r row, command string, s scene) string {
	c.Helper()
	var printed string
	if r.op != "" {
		printed = c.call(r.op)
		c.Logf("%s\n%s", r.op, printed)
	} else {
		printed = c.mqadmin(command)
	}
	if r.file != "" {
		written, err := os.ReadFile(filepath.Join(s["$DIR"], r.file))
		c.Logf("%s: %v\n%s", r.file, err, written)
		printed += "\n" + tidy(string(written))
	}
	if _, path, found := strings.Cut(printed, "Message Body Path: "); found {
		path, _, _ = strings.Cut(path, "\n")
		_ = os.Remove(path) // the tool puts it under /tmp
	}
	return printed
}
