package sql92

import (
	"bytes"
	"encoding/json"
	"flag"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/filter"
	"github.com/silo/silo/interop/rocketmq"
)

var seed = flag.Uint64("seed", 1, "the seed of the expressions and messages")

const (
	expressions = 100_000
	messages    = 5 // for each expression
	notCompiled = "-"
)

type testCase struct {
	Expression string              `json:"expression"`
	Messages   []map[string]string `json:"messages"`
}

func TestSQL92AgreesWithRocketMQ(t *testing.T) {
	g := generator{Rand: rand.New(rand.NewPCG(*seed, 0))}
	pool := make([]map[string]string, 10_000)
	for i := range pool {
		pool[i] = g.message()
	}
	cases := make([]testCase, expressions)
	for i := range cases {
		cases[i] = testCase{g.expression(), pool[g.IntN(len(pool)-messages):][:messages]}
	}

	// A broker delivers a message only if the result is true.
	delivered := strings.NewReplacer("U", "F", "E", "F")
	counts, failures := map[rune]int{}, 0
	for i, want := range askRocketMQ(t, cases) {
		for _, letter := range want {
			counts[letter]++
		}
		if got, err := askSilo(cases[i]); got != delivered.Replace(want) {
			t.Errorf("%q of %q: Silo has %s (error: %v), and RocketMQ has %s", cases[i].Expression, cases[i].Messages, got, err, want)
			failures++
		}
		if failures == 20 {
			t.FailNow()
		}
	}

	refused := counts['-']
	t.Logf("%d expressions do not compile; the others are true %d times, false %d, unknown %d, and an error %d", refused, counts['T'], counts['F'], counts['U'], counts['E'])
	if refused < expressions/10 || refused > expressions/2 {
		t.Errorf("%d expressions do not compile; the generator should make that 10%% to 50%%", refused)
	}
	for letter, percent := range map[rune]int{'T': 20, 'F': 20, 'U': 5, 'E': 5} {
		if counts[letter]*100 < (expressions-refused)*messages*percent {
			t.Errorf("under %d%% of the results are %c", percent, letter)
		}
	}
}

// askRocketMQ returns FilterDriver's line for each case.
func askRocketMQ(t *testing.T, cases []testCase) []string {
	t.Helper()
	var input, log bytes.Buffer
	encoder := json.NewEncoder(&input)
	for _, c := range cases {
		if err := encoder.Encode(c); err != nil {
			t.Fatal(err)
		}
	}
	// Many cases throw, and stack traces would take most of the time.
	flags := []string{"-Xmx256m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-StackTraceInThrowable"}
	cmd, err := rocketmq.Command(t.Context(), rocketmq.ServerV5, t.TempDir(), flags, "silo.FilterDriver")
	if err != nil {
		t.Fatal(err)
	}
	cmd.Stdin, cmd.Stderr = &input, &log
	output, err := cmd.Output()
	results := strings.Fields(string(output))
	if err != nil || len(results) != len(cases) {
		t.Fatalf("got %d results and %v: %s", len(results), err, &log)
	}
	return results
}

// askSilo is like askRocketMQ, but has F for whatever is not true.
func askSilo(c testCase) (results string, err error) {
	compiled, err := filter.Compile(filter.SQL92, c.Expression)
	if err != nil {
		return notCompiled, err
	}
	for _, message := range c.Messages {
		var properties record.Properties
		for name, value := range message {
			properties = properties.Add(name, value)
		}
		if compiled.Match()(properties) {
			results += "T"
		} else {
			results += "F"
		}
	}
	return results, nil
}
