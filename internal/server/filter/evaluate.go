package filter

import (
	"bytes"
	"slices"

	"github.com/silo/silo/internal/record"
)

type operator uint8

const (
	opConstant operator = iota
	opProperty
	opNegate

	// The rest are conditions.
	opBare // a property that is used as a condition
	opNot
	opAnd
	opOr
	opEqual
	opLess
	opLessOrEqual
	opGreater
	opGreaterOrEqual
	opBetween
	opIn
	opContains
	opStartsWith
	opEndsWith
)

// node is a part of a parsed expression.
type node struct {
	op       operator
	negated  bool // for <>, IS NOT NULL, NOT IN and the like
	operands []*node
	constant value    // of opConstant, or what opContains and the like search for
	slot     int      // of opProperty
	list     []string // of opIn, sorted
	at       int      // the offset in the expression, for errors
}

func (n *node) isCondition() bool {
	if n.op == opConstant {
		return n.constant.kind == boolean || n.constant.kind == null
	}
	return n.op >= opBare
}

// truth is the result of a condition.
type truth uint8

const (
	unknown truth = iota
	no
	yes
	// failed is where RocketMQ's evaluation throws. It rejects the message whatever
	// the rest of the expression says.
	failed
)

func truthOf(b bool) truth {
	if b {
		return yes
	}
	return no
}

func (t truth) notIf(negated bool) truth {
	if negated && (t == yes || t == no) {
		return truthOf(t == no)
	}
	return t
}

// program is a compiled SQL92 expression.
type program struct {
	root  *node
	slots map[string]int // the index in a message of each property that it names
}

// message holds the properties that a program names. A missing one is nil.
type message [][]byte

// match reads the properties once, however many of them the expression names. It
// allocates nothing unless those are many.
func (p program) match(properties record.Properties) bool {
	m := make(message, 32)
	if len(p.slots) > len(m) {
		m = make(message, len(p.slots))
	}
	for name, value := range properties.All() {
		if slot, found := p.slots[string(name)]; found {
			m[slot] = value
		}
	}
	return m.test(p.root) == yes
}

func (m message) value(n *node) value {
	switch n.op {
	case opConstant:
		return n.constant
	case opProperty:
		if m[n.slot] == nil {
			return value{}
		}
		return value{kind: text, text: m[n.slot]}
	case opNegate:
		return m.value(n.operands[0]).negate()
	}
	return m.test(n).value()
}

// test evaluates a condition.
func (m message) test(n *node) truth {
	switch n.op {
	case opConstant:
		return n.constant.truth
	case opNot:
		return m.test(n.operands[0]).notIf(true)
	case opAnd:
		return m.chain(n.operands, no)
	case opOr:
		return m.chain(n.operands, yes)
	}
	left := m.value(n.operands[0])
	switch {
	case n.op >= opContains:
		return search(n, left)
	case left.kind == failure:
		return failed
	case n.op == opEqual:
		return equal(left, m.value(n.operands[1])).notIf(n.negated)
	case left.kind == null:
		return unknown
	case n.op == opBare:
		return no // a property is a string, and so never TRUE
	case n.op == opIn:
		return truthOf(listed(n.list, left.text)).notIf(n.negated)
	case n.op == opBetween:
		return m.between(left, n.operands[1], n.operands[2]).notIf(n.negated)
	}
	return order(n.op, left, m.value(n.operands[1]))
}

// chain evaluates AND or OR from left to right, until an operand has the deciding result.
func (m message) chain(operands []*node, deciding truth) truth {
	result := deciding.notIf(true)
	for _, operand := range operands {
		switch t := m.test(operand); t {
		case deciding, failed:
			return t
		case unknown:
			result = unknown
		}
	}
	return result
}

// between is v >= low AND v <= high.
func (m message) between(v value, low, high *node) truth {
	first := order(opGreaterOrEqual, v, m.value(low))
	if first == no || first == failed {
		return first
	}
	if second := order(opLessOrEqual, v, m.value(high)); second != yes {
		return second
	}
	return first
}

func listed(list []string, item []byte) bool {
	_, found := slices.BinarySearchFunc(list, item, func(a string, b []byte) int {
		// Unlike a call, the operators convert b without copying it.
		switch {
		case a < string(b):
			return -1
		case a > string(b):
			return 1
		}
		return 0
	})
	return found
}

// search evaluates CONTAINS, STARTSWITH and ENDSWITH. Without two strings to work on,
// it is false with NOT as well as without.
func search(n *node, v value) truth {
	wanted := n.constant.text
	switch {
	case len(wanted) == 0:
		return no
	case v.kind == failure:
		return failed
	case v.kind != text:
		return no
	case n.op == opStartsWith:
		return truthOf(bytes.HasPrefix(v.text, wanted) != n.negated)
	case n.op == opEndsWith:
		return truthOf(bytes.HasSuffix(v.text, wanted) != n.negated)
	}
	return truthOf(bytes.Contains(v.text, wanted) != n.negated)
}
