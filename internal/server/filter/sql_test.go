package filter

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/silo/silo/internal/record"
)

// sample has no y and no z.
var sample = record.Properties(nil).Add("TAGS", "red").Add("s", "abc").Add("n", "9").Add("n", "10").Add("m", "10.0").Add("b", "TRUE").
	Add("half", "1.5").Add("big", "3000000000").Add("quote", "it's").Add("city", "杭州").Add("wide", "１０").Add("nan", "NaN")

// results has RocketMQ's result for sample. interop/sql92 compares the two at large.
var results = map[truth][]string{
	yes: {
		"TAGS = 'red' and n between 1 AND 10", "s <> 'ABC'", "quote = 'it''s'", "city IN ('北京', '杭州')", "s NOT IN ('a')",
		"n > 9", "n >= 10L", "n < 1.1e1", "n <= +10", "n > -1", "9 < n", "half > .5", "big > 2147483648", "n NOT BETWEEN 11 AND 2",
		"n = 10.0", "n >= m", "n <> m", "wide = 10", "nan > 1e308", "b = TRUE", "s = FALSE", "(n > 1) = TRUE",
		"s IS NOT NULL", "z IS NULL", "s <> z", "z = y", "-n IS NULL",
		"s CONTAINS 'b'", "s STARTSWITH 'ab'", "s ENDSWITH 'bc'", "s NOT CONTAINS 'B'", "NOT (z CONTAINS 'a')",
		"z > 1 OR n > 1", "TRUE OR s > 1", "FALSE AND FALSE OR TRUE", "NOT (z > 1 AND FALSE)",
		"/* a */ s -- b\r\n = 'abc'", "s = 'abc' junk", "s = 'abc')", "NOT s LIKE 'a%'", "n > 010",
	},
	no: {
		"s = z", "n = '10.0'", "b", "s IS NULL", "n BETWEEN 11 AND z", "FALSE AND s > 1",
		"z CONTAINS 'a'", "z NOT CONTAINS 'a'", "s CONTAINS ''", "s NOT STARTSWITH ''", "1 NOT ENDSWITH '1'",
	},
	unknown: {"z = 'a'", "z <> 'a'", "z > 1", "z NOT IN ('a')", "z NOT BETWEEN 1 AND 2", "-n < 0", "NULL", "NOT z", "z > 1 AND TRUE", "n BETWEEN z AND 11"},
	failed:  {"s > 1", "s <> 1", "half > 1", "big > 1L", "TRUE = b", "NOT s = 'x'", "s > 1 OR TRUE", "s > n", "NOT (s > 1)", "(s > 1) IS NULL"},
}

// evaluate tells the four results apart as a consumer could, by what passes.
func evaluate(t *testing.T, expression string, properties record.Properties) truth {
	t.Helper()
	passes := func(expression string) bool {
		f, err := compileSQL(expression)
		if err != nil {
			t.Fatal(err)
		}
		return f.Match()(properties)
	}
	if passes(expression) {
		return yes
	}
	switch {
	case passes("NOT (" + expression + ")"):
		return no
	case passes("(" + expression + ") OR TRUE"):
		return unknown
	}
	return failed
}

func TestResults(t *testing.T) {
	for want, expressions := range results {
		for _, expression := range expressions {
			if got := evaluate(t, expression, sample); got != want {
				t.Errorf("%s: got %d, want %d", expression, got, want)
			}
		}
	}
}

var mistakes = map[string]string{
	"":                        "character 1: expected a property, a string, a number or (, but the expression ends",
	"*":                       `"*" can be used only in a string`,
	"a.b = 1":                 "a property's name has only",
	"城市 = 'a'":                `"\u57ce" can be used only`,
	"\ufeffa = 1":             `"\ufeff" can be used only`,
	`s = "abc"`:               "single quotes",
	"s = '杭州' && n > 1":       "character 10: join conditions with AND",
	"s != 'a'":                "write <>",
	"s = 'abc":                "no closing quote",
	"s = 'a' /* b":            "no closing */",
	"(n > 1":                  "expected )",
	"n IN (10)":               `expected a string in single quotes, but found "10"`,
	"'a' IN ('a')":            "IN needs the name",
	"s NOT LIKE 'a%'":         "after NOT",
	"s IS 'a'":                "expected NULL",
	"s = NULL":                "write IS NULL",
	"s > 'a'":                 "only numbers and properties",
	"1 < n < 3":               "only numbers and properties",
	"NOT n > 1":               "write NOT (a > 1)",
	"TRUE = 1":                "can't be compared with a number",
	"n BETWEEN 2 AND 1.5":     "swap them",
	"n > 1 AND 2":             "character 11: expected a condition",
	"n > 0.0":                 "write 0",
	"n > 1e309":               "too large",
	"n > 9223372036854775808": "64 bits",
}

func TestAnErrorNamesTheMistake(t *testing.T) {
	for expression, want := range mistakes {
		if f, err := Compile(SQL92, expression); f != nil || !errors.Is(err, ErrBad) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", expression, err, want)
		}
	}
}

func TestLimits(t *testing.T) {
	repeat := strings.Repeat
	for _, c := range []struct {
		refusal string
		limit   int
		build   func(n int) string
	}{
		{"nested", maxDepth, func(n int) string { return repeat("(", n) + "n > 1" + repeat(")", n) }},
		{"nested", maxDepth, func(n int) string { return repeat("NOT ", n) + "TRUE" }},
		{"nested", maxDepth, func(n int) string { return "n > " + repeat("- ", n) + "1" }},
		{"nested", maxDepth, func(n int) string { return "n > " + repeat("+", n) + "1" }},
		// This would take 2^n steps if BETWEEN evaluated its operand for each bound.
		{"nested", maxDepth / 2, func(n int) string { return repeat("-(", n) + "n" + repeat(" BETWEEN 1 AND 2)", n) + " IS NULL" }},
		{"operators", maxOperators, func(n int) string { return repeat("z OR ", n) + "TRUE" }},
		{"operators", maxOperators, func(n int) string { return repeat("TRUE AND ", n) + "TRUE" }},
		{"operators", maxOperators, func(n int) string { return "b" + repeat(" = TRUE", n) }},
		{"bytes", (maxSQLBytes - len("s IN ('abc')")) / 4, func(n int) string { return "s IN (" + repeat("'a',", n) + "'abc')" }},
		{"bytes", maxSQLBytes - len("n > 1."), func(n int) string { return "n > 1." + repeat("1", n) }},
	} {
		if longest := c.build(c.limit); evaluate(t, longest, sample) != yes {
			t.Errorf("%.40s is not true", longest)
		}
		if _, err := Compile(SQL92, c.build(c.limit+1)); !errors.Is(err, ErrBad) || !strings.Contains(err.Error(), c.refusal) || len(err.Error()) > 300 {
			t.Errorf("%.40s: got %v, want %q", c.build(c.limit+1), err, c.refusal)
		}
	}
}

func TestManyProperties(t *testing.T) {
	var properties record.Properties
	var conditions []string
	for i := range 100 {
		properties = properties.AddInt(fmt.Sprint("p", i), int64(i))
		conditions = append(conditions, fmt.Sprintf("p%d = %d", i, i))
	}
	if got := evaluate(t, strings.Join(conditions, " AND "), properties); got != yes {
		t.Errorf("got %d", got)
	}
}

func TestMatchingDoesNotAllocate(t *testing.T) {
	for _, expressions := range results {
		for _, expression := range expressions {
			f, _ := Compile(SQL92, expression)
			if allocations := testing.AllocsPerRun(10, func() { f.Match()(sample) }); allocations > 0 {
				t.Errorf("%s takes %v allocations", expression, allocations)
			}
		}
	}
}

func FuzzSQL(f *testing.F) {
	for _, expressions := range results {
		for _, expression := range expressions {
			f.Add(expression, []byte(sample))
		}
	}
	for expression := range mistakes {
		f.Add(expression, []byte("n\x01 0x1.8p1d\x02s"))
	}
	f.Fuzz(func(t *testing.T, expression string, properties []byte) {
		compiled, err := compileSQL(expression)
		if err != nil {
			if !errors.Is(err, ErrBad) || len(err.Error()) > 2<<10 || strings.ContainsAny(err.Error(), "\r\n") {
				t.Fatalf("got %q", err)
			}
			return
		}
		passes := compiled.Match()(properties)
		// If the parentheses enclose the whole condition, NOT must not pass what it passes.
		negated, err := compileSQL("NOT (" + expression + "\n) = TRUE")
		if passes && err == nil && !strings.Contains(expression, ")") && negated.Match()(properties) {
			t.Fatal("the expression and its negation are both true")
		}
	})
}

func BenchmarkMatch(b *testing.B) {
	f, err := Compile(SQL92, "TAGS IN ('red', 'blue') AND n BETWEEN 1 AND 10 AND half > 1.0")
	if err != nil {
		b.Fatal(err)
	}
	b.ReportAllocs()
	for b.Loop() {
		if !f.Match()(sample) {
			b.Fatal("no match")
		}
	}
}
