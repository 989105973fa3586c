package sql92

import (
	"math/rand/v2"
	"strings"
)

// The pieces of expressions and messages. Few names and a few common values make
// conditions hold often. The odd values are where Java and Go could disagree.
var (
	names    = []string{"a", "b", "c", "TAGS"}
	oddNames = []string{"A", "_x$1", "$", "missing", "nota", "e1", "L", "LIKE", "now"}

	numbers    = []string{"0", "1", "2", "3", "10", "1.5", "2.0"}
	oddNumbers = []string{
		"1L", "10l", "0L", "010", "00", "01.5", "2.", ".5", "1e1", "1E+1", "15e-1", "1.e0", ".1E2", "1e", "1e+", "1.5L", "1.5d", "1.2.3", "0x10", "1_0",
		"0.0", "0e0", "4.9e-324", "2e-324", "1e-400", "1.7976931348623157e308", "1.8e308", "1e99999999999",
		"2147483647", "2147483648", "3000000000", "9007199254740993", "9007199254740992.0", "9223372036854775807", "9223372036854775808", "9.3e18",
	}

	values    = []string{"0", "1", "2", "3", "10", "1", "2", "1.5", "abc", "ab", "true"}
	oddValues = []string{
		"-1", "+1", "-0", "01", "- 1", "--1", "+", "-", ".", " 1", "1 ", "\t1.5\n", "\u00001", "\u00a01", "1L", "1_0", "1,5", "１０", "-٣", "𝟏", "１.５", "²",
		"2147483647", "2147483648", "-2147483648", "-2147483649", "3000000000", "9007199254740993", "00000000000000000000000000000000000002",
		"9223372036854775807", "9223372036854775808", "-9223372036854775808", "-9223372036854775809", "18446744073709551617",
		"2.0", "2.", ".5", "0.0", "-0.0", "-1.5", "1e1", "1E+1", "15e-1", "1e", "e1", "1.5d", "1.5F", "1f", "1e1D", "1.5dd", "d", "0.1f", "1e400", "-1e400", "-1e-400", "4.9e-324",
		"0x1.8p0", "0X.8P2f", "-0x1p1", "0x1.p+1D", "0xAp0", "0x10", "0x1.8", "0xp1", "0x1p", "0x1_0p0", "0x1p-1075", "0x1p1024", "0x1p99999999999",
		"NaN", "-NaN", "+NaN", " NaN ", "nan", "NaNd", "Infinity", "-Infinity", "infinity", "Inf", "Infinityf",
		"TRUE", "tRuE", "false", " true", "null", "ABC", "bc", "b", "it's", "'", "''", `\`, "a%", "--", "/* a */", "a\nb", " ", "杭州", "州", "é", "ÿĀ", "📦", "\uffff",
	}

	blanks    = []string{"", "", "  ", "\t", "\n", "\r\n", "\f", "/**/", " /* a ' ** / */ ", "/***/", "/*/*/", " -- a '\n", "--\r", "/* 杭州 */", "--📦\n"}
	strayBits = []string{
		"(", ")", ",", "=", "<>", "<", ">", "<=", ">=", "+", "-", "--", "AND", "OR", "NOT", "IS", "NULL", "IN", "BETWEEN", "CONTAINS", "TRUE",
		"'", "'a''", "'a''b", `"a"`, "!=", "==", "&&", "||", "*", "/", "/*", "*/", ".", ";", "%", "\v", "\x00", "\u00a0", "\ufeff", "名", "ıN", "Iſ", "\u212a", "a", "1", "'a'",
	}
)

// generator makes an expression as a list of tokens.
type generator struct {
	*rand.Rand
	tokens []string
}

func (g *generator) oneIn(n int) bool { return g.IntN(n) == 0 }

func (g *generator) pick(from ...string) string { return from[g.IntN(len(from))] }

func (g *generator) mostly(usual, odd []string, rarity int) string {
	if g.oneIn(rarity) {
		return g.pick(odd...)
	}
	return g.pick(usual...)
}

func (g *generator) add(tokens ...string) { g.tokens = append(g.tokens, tokens...) }

func (g *generator) keyword(word string) {
	letters := []byte(word)
	for i := range letters {
		if g.oneIn(8) {
			letters[i] |= 0x20
		}
	}
	g.add(string(letters))
}

func (g *generator) maybeNot() {
	if g.oneIn(3) {
		g.keyword("NOT")
	}
}

func (g *generator) name()   { g.add(g.mostly(names, oddNames, 12)) }
func (g *generator) number() { g.add(g.mostly(numbers, oddNumbers, 6)) }

func (g *generator) text() {
	if g.oneIn(15) {
		g.add("''")
		return
	}
	g.add("'" + strings.ReplaceAll(g.mostly(values, oddValues, 4), "'", "''") + "'")
}

// operand is mostly of the kind that its place calls for, and otherwise of any.
func (g *generator) operand(depth int, usual func()) {
	switch g.IntN(40) {
	case 0, 1:
		g.name()
	case 2:
		g.number()
	case 3:
		g.text()
	case 4:
		g.keyword(g.pick("TRUE", "FALSE", "NULL"))
	case 5, 6, 7:
		g.add(g.pick("-", "-", "+"))
		g.operand(depth, usual)
	case 8:
		g.add("(")
		g.operand(depth, usual)
		g.add(")")
	case 9:
		g.keyword("NOT")
		g.operand(depth, g.name)
	case 10:
		g.add(g.pick("-", "+"))
		g.group(depth)
	default:
		usual()
	}
}

func (g *generator) group(depth int) {
	g.add("(")
	g.condition(depth - 1)
	g.add(")")
}

// predicate is what follows an operand.
func (g *generator) predicate(depth int) {
	switch g.IntN(12) {
	case 0, 1, 2:
		g.add(g.pick("<", "<=", ">", ">="))
		g.operand(depth, g.number)
	case 3, 4:
		g.add(g.pick("=", "<>"))
		g.operand(depth, []func(){g.text, g.number}[g.IntN(2)])
	case 5:
		g.add(g.pick("=", "<>"))
		g.operand(depth, func() { g.keyword(g.pick("TRUE", "FALSE")) })
	case 6:
		g.add(g.pick("=", "<>", "<", "<=", ">", ">="))
		g.operand(depth, g.name)
	case 7:
		g.keyword("IS")
		g.maybeNot()
		g.keyword("NULL")
	case 8:
		g.maybeNot()
		g.keyword("BETWEEN")
		g.operand(depth, func() { g.add(g.mostly(numbers[:3], oddNumbers, 8)) })
		g.keyword("AND")
		g.operand(depth, g.number)
	case 9:
		g.maybeNot()
		g.keyword("IN")
		g.add("(")
		g.text()
		for range g.IntN(7) {
			g.add(",")
			g.text()
		}
		g.add(")")
	default:
		g.maybeNot()
		g.keyword(g.pick("CONTAINS", "STARTSWITH", "ENDSWITH"))
		g.text()
	}
}

func (g *generator) condition(depth int) {
	switch choice := g.IntN(24); {
	case depth > 0 && choice < 6:
		g.condition(depth - 1)
		g.keyword(g.pick("AND", "OR"))
		g.condition(depth - 1)
	case depth > 0 && choice < 10:
		g.maybeNot()
		g.group(depth)
	case depth > 0 && choice < 12: // a condition as a value
		g.group(depth)
		g.predicate(depth)
	case depth > 0 && choice == 12:
		g.operand(depth, g.name)
		g.add(g.pick("=", "<>"))
		g.group(depth)
	case choice == 13:
		g.operand(depth, func() { g.keyword(g.pick("TRUE", "FALSE", "NULL")) })
	case choice == 14:
		g.operand(depth, g.name)
	case choice == 15, choice == 16:
		g.operand(depth, []func(){g.text, g.number, g.number, func() { g.keyword("TRUE") }}[g.IntN(4)])
		g.predicate(depth)
	default:
		g.operand(depth, g.name)
		g.predicate(depth)
		if g.oneIn(15) {
			g.predicate(depth)
		}
	}
}

// expression is sometimes damaged on purpose. A consumer can't tell false from unknown or
// an error, so some are wrapped in what turns one of those into true.
func (g *generator) expression() string {
	g.tokens = nil
	g.condition(g.IntN(4))
	if g.oneIn(7) {
		switch at := g.IntN(len(g.tokens)); g.IntN(4) {
		case 0:
			g.tokens[at] = ""
		case 1:
			g.tokens[at] = g.pick(strayBits...)
		case 2:
			g.tokens[at] += " " + g.pick(strayBits...)
		default:
			g.add(g.pick(strayBits...), g.pick(strayBits...))
		}
	}
	var text strings.Builder
	for i, token := range g.tokens {
		text.WriteString(token)
		if g.oneIn(12) {
			text.WriteString(g.pick(blanks...))
		} else if i < len(g.tokens)-1 {
			text.WriteByte(' ')
		}
	}
	switch g.IntN(8) {
	case 0:
		return "NOT (" + text.String() + ")"
	case 1:
		return "(" + text.String() + ") IS NULL"
	case 2:
		return "(" + text.String() + ") OR TRUE"
	}
	return text.String()
}

// message has no empty value, since RocketMQ drops such a property.
func (g *generator) message() map[string]string {
	properties := map[string]string{g.pick(oddNames...): g.pick(values...)}
	rarity := 1 + g.IntN(6)
	for _, name := range names {
		if !g.oneIn(6) {
			properties[name] = g.mostly(values, oddValues, rarity)
		}
	}
	return properties
}
