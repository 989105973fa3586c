package filter

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/silo/silo/internal/fault"
)

// The limits of an SQL92 expression. They bound its memory, the stack that parses and
// evaluates it, and its cost for each message.
const (
	maxSQLBytes  = 64 << 10
	maxDepth     = 256 // of parentheses and prefix operators
	maxOperators = 4096
)

// parser reads this grammar by recursive descent:
//
//	or         = and { OR and }
//	and        = equality { AND equality }
//	equality   = comparison { ("=" | "<>") comparison | IS [NOT] NULL }
//	comparison = unary { (">" | ">=" | "<" | "<=") unary | [NOT] predicate }
//	predicate  = BETWEEN unary AND unary | IN "(" string { "," string } ")"
//	           | (CONTAINS | STARTSWITH | ENDSWITH) string
//	unary      = ("+" | "-" | NOT) unary | literal | name | "(" or ")"
//
// After the first error it sees only the end of the expression, so every rule returns
// without a check of its own.
type parser struct {
	expression string
	token      token // the next one
	scanned    int   // the offset after it
	err        error

	slots            map[string]int
	depth, operators int
	bytes            int
}

func compileSQL(expression string) (*Filter, error) {
	if len(expression) > maxSQLBytes {
		return nil, fault.New(ErrBad, "the SQL92 expression %.40q... has %d bytes, and the limit is %d; shorten it", expression, len(expression), maxSQLBytes)
	}
	p := parser{expression: expression, slots: map[string]int{}}
	p.advance()
	// As in RocketMQ, whatever follows a complete condition is ignored.
	root := p.condition(p.or())
	if p.err != nil {
		return nil, p.err
	}
	return &Filter{match: program{root, p.slots}.match, ignored: expression[p.token.at:], bytes: p.bytes}, nil
}

func (p *parser) fail(at int, format string, args ...any) {
	if p.err == nil {
		p.err = fault.New(ErrBad, "the SQL92 expression %.80q is invalid at character %d: %s",
			p.expression, utf8.RuneCountInString(p.expression[:at])+1, fmt.Sprintf(format, args...))
	}
	p.token = token{kind: tokenEnd, at: at}
}

func (p *parser) failExpecting(what string) {
	if p.token.kind == tokenEnd {
		p.fail(p.token.at, "expected %s, but the expression ends", what)
	} else {
		p.fail(p.token.at, "expected %s, but found %.40q", what, p.token.text)
	}
}

// advance consumes the next token and returns it.
func (p *parser) advance() token {
	consumed := p.token
	if p.err != nil {
		return consumed
	}
	p.token, p.scanned = scan(p.expression, p.scanned)
	if p.token.kind == tokenInvalid {
		p.fail(p.token.at, "%s", explainInvalid(p.expression[p.token.at:]))
	}
	return consumed
}

// explainInvalid says why text does not start with a token.
func explainInvalid(text string) string {
	switch {
	case text[0] == '\'':
		return "the string has no closing quote"
	case text[0] == '"':
		return "strings take single quotes"
	case strings.HasPrefix(text, "/*"):
		return "the comment has no closing */"
	case strings.HasPrefix(text, "!="):
		return "write <> for !="
	case strings.HasPrefix(text, "&&"), strings.HasPrefix(text, "||"):
		return "join conditions with AND and OR"
	}
	return fmt.Sprintf("%+.1q can be used only in a string; a property's name has only ASCII letters, digits, _ and $", text)
}

func (p *parser) sees(symbol string) bool {
	return p.token.kind == tokenSymbol && p.token.text == symbol
}

func (p *parser) accept(symbol string) bool {
	if !p.sees(symbol) {
		return false
	}
	p.advance()
	return true
}

func (p *parser) expect(symbol string) {
	if !p.accept(symbol) {
		p.failExpecting(symbol)
	}
}

func (p *parser) leaf(op operator, at int) *node {
	p.bytes += nodeBytes
	return &node{op: op, at: at}
}

// apply returns the node of an operator.
func (p *parser) apply(op operator, operands ...*node) *node {
	p.countOperator()
	n := p.leaf(op, operands[0].at)
	n.operands = operands
	return n
}

func (p *parser) countOperator() {
	p.operators++
	if p.operators > maxOperators {
		p.fail(p.token.at, "there are more than %d operators; use IN for a list of values", maxOperators)
	}
}

// condition returns n as an operand of AND, OR or NOT.
func (p *parser) condition(n *node) *node {
	if n.op == opProperty {
		cast := p.leaf(opBare, n.at)
		cast.operands = []*node{n}
		return cast
	}
	if !n.isCondition() {
		p.fail(n.at, "expected a condition, such as a > 1, but found a value")
	}
	return n
}

func (p *parser) or() *node  { return p.chain("OR", opOr, p.and) }
func (p *parser) and() *node { return p.chain("AND", opAnd, p.equality) }

// chain makes a single node of all the operands, so that a long chain needs no deep stack.
func (p *parser) chain(keyword string, op operator, operand func() *node) *node {
	first := operand()
	if !p.accept(keyword) {
		return first
	}
	n := p.apply(op, p.condition(first), p.condition(operand()))
	for p.accept(keyword) {
		p.countOperator()
		n.operands = append(n.operands, p.condition(operand()))
	}
	return n
}

func (p *parser) equality() *node {
	left := p.comparison()
	for {
		var negated bool
		switch {
		case p.sees("="), p.sees("<>"):
			negated = p.advance().text == "<>"
			left = p.equal(left, p.comparison())
		case p.accept("IS"):
			negated = p.accept("NOT")
			p.expect("NULL")
			left = p.apply(opEqual, left, p.leaf(opConstant, left.at))
		default:
			return left
		}
		left.negated = negated
	}
}

func (p *parser) equal(left, right *node) *node {
	for _, n := range []*node{left, right} {
		if n.op == opConstant && n.constant.kind == null {
			p.fail(n.at, "NULL can't be compared; write IS NULL or IS NOT NULL")
		}
	}
	if left.op == opConstant && right.op == opConstant && left.isCondition() && !right.isCondition() {
		p.fail(right.at, "TRUE and FALSE can't be compared with a number or a string")
	}
	return p.apply(opEqual, left, right)
}

var (
	orderings = map[string]operator{"<": opLess, "<=": opLessOrEqual, ">": opGreater, ">=": opGreaterOrEqual}
	searches  = map[string]operator{"CONTAINS": opContains, "STARTSWITH": opStartsWith, "ENDSWITH": opEndsWith}
)

func (p *parser) comparison() *node {
	left := p.unary()
	for p.token.kind == tokenSymbol {
		if op, found := orderings[p.token.text]; found {
			p.advance()
			left = p.apply(op, p.ordered(left), p.ordered(p.unary()))
			continue
		}
		negated := p.accept("NOT")
		switch op, found := searches[p.token.text]; {
		case found:
			p.advance()
			left = p.apply(op, left)
			left.constant = value{kind: text, text: []byte(p.string())}
		case p.accept("BETWEEN"):
			left = p.between(left, negated)
		case p.accept("IN"):
			left = p.in(left)
		case negated:
			p.failExpecting("BETWEEN, IN, CONTAINS, STARTSWITH or ENDSWITH after NOT")
		default:
			return left
		}
		left.negated = negated
	}
	return left
}

// ordered checks an operand of <, <=, >, >= or BETWEEN.
func (p *parser) ordered(n *node) *node {
	switch {
	case n.op == opNot:
		p.fail(n.at, "NOT binds more tightly than a comparison; write NOT (a > 1)")
	case n.isCondition(), n.op == opConstant && n.constant.kind == text:
		p.fail(n.at, "<, <=, >, >= and BETWEEN take only numbers and properties")
	}
	return n
}

func (p *parser) between(operand *node, negated bool) *node {
	low := p.unary()
	p.expect("AND")
	high := p.unary()
	n := p.apply(opBetween, p.ordered(operand), p.ordered(low), p.ordered(high))
	if !negated && low.op == opConstant && high.op == opConstant && order(opGreater, low.constant, high.constant) == yes {
		p.fail(low.at, "the first bound of BETWEEN is greater than the second; swap them")
	}
	return n
}

func (p *parser) in(operand *node) *node {
	if operand.op != opProperty {
		p.fail(operand.at, "IN needs the name of a property before it")
	}
	n := p.apply(opIn, operand)
	p.expect("(")
	for more := true; more; more = p.accept(",") {
		n.list = append(n.list, p.string())
		p.bytes += stringBytes
	}
	p.expect(")")
	slices.Sort(n.list)
	return n
}

func (p *parser) string() string {
	if p.token.kind != tokenString {
		p.failExpecting("a string in single quotes")
		return ""
	}
	quoted := p.advance().text
	p.bytes += len(quoted)
	return strings.ReplaceAll(quoted[1:len(quoted)-1], "''", "'")
}

func (p *parser) unary() *node {
	if p.depth > maxDepth {
		p.fail(p.token.at, "parentheses and prefix operators are nested more than %d deep; flatten them", maxDepth)
	}
	p.depth++
	defer func() { p.depth-- }()
	switch {
	case p.accept("+"):
		return p.unary()
	case p.accept("-"):
		return p.apply(opNegate, p.unary())
	case p.accept("NOT"):
		return p.apply(opNot, p.condition(p.unary()))
	case p.accept("("):
		n := p.or()
		p.expect(")")
		return n
	case p.token.kind == tokenName:
		return p.property(p.advance())
	}
	n := p.leaf(opConstant, p.token.at)
	n.constant = p.literal()
	return n
}

func (p *parser) property(name token) *node {
	if _, found := p.slots[name.text]; !found {
		p.slots[name.text] = len(p.slots)
		p.bytes += stringBytes
	}
	n := p.leaf(opProperty, name.at)
	n.slot = p.slots[name.text]
	return n
}

func (p *parser) literal() value {
	switch {
	case p.token.kind == tokenString:
		return value{kind: text, text: []byte(p.string())}
	case p.token.kind == tokenInteger:
		return p.integer(p.advance())
	case p.token.kind == tokenFloat:
		return p.float(p.advance())
	case p.accept("TRUE"):
		return yes.value()
	case p.accept("FALSE"):
		return no.value()
	case !p.accept("NULL"):
		p.failExpecting("a property, a string, a number or (")
	}
	return value{}
}

// integer gives a literal the smaller type that holds it, whether or not it ends in L.
func (p *parser) integer(t token) value {
	n, err := strconv.ParseInt(strings.TrimRight(t.text, "lL"), 10, 64)
	if err != nil {
		p.fail(t.at, "the integer does not fit in 64 bits; add a decimal point")
	}
	if n > math.MaxInt32 {
		return value{kind: integer64, integer: n}
	}
	return value{kind: integer32, integer: n}
}

func (p *parser) float(t token) value {
	f, err := strconv.ParseFloat(t.text, 64)
	switch {
	case err != nil:
		p.fail(t.at, "the number is too large for a double")
	case f == 0:
		p.fail(t.at, "as in RocketMQ, a number with a point or an exponent can't be zero; write 0, or 4.9E-324 to compare with fractions")
	}
	return value{kind: double, float: f}
}
