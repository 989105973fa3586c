package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"reflect"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/silo/silo"
	"github.com/silo/silo/broker"
	"github.com/silo/silo/internal/cli/admin"
	"github.com/silo/silo/internal/server/api"
	"github.com/silo/silo/internal/test/apirecord"
)

// Every command, flag, exit status and JSON field is kept for good.
func TestAPI(t *testing.T) {
	root := new(app).rootCommand()
	root.InitDefaultVersionFlag()
	lines := append(commandAPI(root), fmt.Sprintf("exit fine=%d failed=%d usage=%d damaged=%d", exitOK, exitFailed, exitUsage, exitDamaged))

	for name, shape := range map[string]any{
		"bench": benchJSON{}, "group": positionJSON{}, "queue": queueJSON{}, "report": reportJSON{}, "stats": statsJSON{},
		"backup": backupJSON{}, "backups": backupsJSON{}, "restore": restoreJSON{},
	} {
		lines = append(lines, declaredFields("json "+name, reflect.TypeOf(shape))...)
	}

	lines = append(lines, adminFields()...)
	for _, op := range api.All() {
		lines = append(lines, fmt.Sprintf("api %s writes=%t", op.Name, op.Writes))
		lines = append(lines, declaredFields("api "+op.Name+" request", op.Request)...)
		lines = append(lines, declaredFields("api "+op.Name+" result", op.Result)...)
	}

	// These have no type of their own, and are taken from real output.
	dir := t.TempDir()
	b, err := broker.Start(t.Context(), broker.Config{Dir: dir, Store: &silo.Options{SegmentBytes: 4096, IndexSlots: 8, IndexEntries: 8}})
	if err != nil {
		t.Fatal(err)
	}
	var serving bytes.Buffer
	a := &app{json: true, out: bufio.NewWriter(&serving)}
	if err := errors.Join(a.printServing(b), a.flush(), b.Close()); err != nil {
		t.Fatal(err)
	}
	lines = append(lines, printedFields(t, "json serve", serving.Bytes())...)
	for _, step := range [][]string{{"put", "receipt"}, {"get", "message"}, {"get", "waiting", "--waiting"}} {
		command := exec.Command("silo", append([]string{step[0], dir, "--json"}, step[2:]...)...)
		command.Stdin = strings.NewReader(`{"topic":"t","body":"text"}` + "\n" + `{"topic":"t","bodyBase64":"/w=="}` + "\n" + `{"topic":"t","delayLevel":1}`)
		command.Stderr = t.Output()
		output, err := command.Output()
		if err != nil {
			t.Fatal(err)
		}
		lines = append(lines, printedFields(t, "json "+step[1], output)...)
	}

	worked := t.TempDir()
	store, err := startWork(worked)
	if err != nil {
		t.Fatal(err)
	}
	output, err := exec.Command("silo", "dump", worked, "--json").Output()
	if err = errors.Join(err, store.Close()); err != nil {
		t.Fatal(err)
	}
	lines = append(lines, printedFields(t, "json record", output)...)

	if err := apirecord.Check("testdata/api.golden", lines); err != nil {
		t.Fatal(err)
	}
}

func commandAPI(command *cobra.Command) []string {
	path := command.CommandPath()
	lines := []string{path}
	command.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		lines = append(lines, fmt.Sprintf("%s --%s %s, default %q", path, flag.Name, flag.Value.Type(), flag.DefValue))
		if flag.Shorthand != "" {
			lines = append(lines, fmt.Sprintf("%s --%s is also -%s", path, flag.Name, flag.Shorthand))
		}
	})
	for _, sub := range command.Commands() {
		lines = append(lines, commandAPI(sub)...)
	}
	return lines
}

// declaredFields lists what a struct can have in JSON.
func declaredFields(prefix string, typ reflect.Type) (lines []string) {
	for _, field := range reflect.VisibleFields(typ) {
		if field.Anonymous || !field.IsExported() {
			continue
		}
		name, options, _ := strings.Cut(field.Tag.Get("json"), ",")
		name, inner := prefix+"."+name, field.Type
		if inner == reflect.TypeFor[[]byte]() {
			inner = reflect.TypeFor[string]() // in Base64
		} else if inner.Kind() == reflect.Slice {
			name, inner = name+"[]", inner.Elem()
		}
		if inner.Kind() == reflect.Pointer {
			inner = inner.Elem()
		}
		if inner.Kind() == reflect.Struct {
			lines = append(lines, declaredFields(name, inner)...)
		}
		lines = append(lines, strings.TrimSpace(name+" "+jsonKind(inner)+" "+options))
	}
	return lines
}

// adminFields lists what silo admin adds to the JSON of package api.
func adminFields() (lines []string) {
	for name, shape := range map[string]any{
		"broker": brokerJSON{}, "outcome": outcomeJSON{}, "item": itemJSON{}, "topic": topicJSON{}, "group": groupJSON{}, "offset": offsetJSON{},
		"move": moveJSON{}, "sent": sentJSON{}, "deadLetter": deadLetterJSON{}, "status": statusJSON{}, "figures": admin.Status{},
		"failover": failoverJSON{}, "switched": switchedJSON{},
	} {
		for field := range reflect.TypeOf(shape).Fields() {
			if field.Type.Kind() == reflect.Pointer {
				field.Type = field.Type.Elem()
			}
			if tag := field.Tag.Get("json"); tag != "" {
				lines = append(lines, "json admin "+name+"."+tag+" "+jsonKind(field.Type))
			}
		}
	}
	return lines
}

func printedFields(t *testing.T, prefix string, output []byte) (lines []string) {
	for line := range bytes.Lines(output) {
		var object map[string]any
		if err := json.Unmarshal(line, &object); err != nil {
			t.Fatalf("%v in %s", err, line)
		}
		for name, value := range object {
			lines = append(lines, prefix+"."+name+" "+jsonKind(reflect.TypeOf(value)))
		}
	}
	return lines
}

func jsonKind(typ reflect.Type) string {
	switch kind := typ.Kind(); {
	case kind >= reflect.Int && kind <= reflect.Float64:
		return "number"
	case kind == reflect.Struct || kind == reflect.Map:
		return "object"
	default:
		return kind.String()
	}
}
