package filter

import (
	"bytes"
	"cmp"
	"math"
	"strconv"
	"unicode"
	"unicode/utf8"
)

type valueKind uint8

const (
	null    valueKind = iota
	failure           // the value of a condition that has failed
	boolean
	text
	integer32
	integer64
	double
)

// value is an operand. Its kind says which field is set.
type value struct {
	kind    valueKind
	truth   truth
	integer int64
	float   float64
	text    []byte
}

func (t truth) value() value {
	switch t {
	case unknown:
		return value{}
	case failed:
		return value{kind: failure}
	}
	return value{kind: boolean, truth: t}
}

func (v value) isNumber() bool { return v.kind >= integer32 }

// negate is null for all but numbers, and so for every property.
func (v value) negate() value {
	if v.kind == boolean || v.kind == text {
		return value{}
	}
	v.integer, v.float = -v.integer, -v.float
	return v
}

// as converts a property or a string to the kind of the other operand. It leaves
// any other value as it is.
func (v value) as(kind valueKind) value {
	if v.kind != text {
		return v
	}
	converted, ok := value{kind: kind}, true
	switch kind {
	case boolean:
		converted.truth = truthOf(bytes.EqualFold(v.text, []byte("true")))
	case integer32:
		converted.integer, ok = parseInteger(v.text, math.MaxInt32)
	case integer64:
		converted.integer, ok = parseInteger(v.text, math.MaxInt64)
	case double:
		converted.float, ok = parseDouble(v.text)
	default:
		return v
	}
	if !ok {
		return value{kind: failure}
	}
	return converted
}

// equal evaluates =, and IS NULL with a null on the right. It is not symmetric.
func equal(left, right value) truth {
	switch {
	case left.kind == null && right.kind == null:
		return yes
	case left.kind == null && right.kind != failure:
		return unknown
	case left.kind == boolean && right.kind == text:
		return failed
	}
	left, right = left.as(right.kind), right.as(left.kind)
	switch {
	case left.kind == failure || right.kind == failure:
		return failed
	case left.isNumber() && right.isNumber():
		return truthOf(compareNumbers(left, right) == 0)
	}
	return truthOf(left.kind == right.kind && left.truth == right.truth && bytes.Equal(left.text, right.text))
}

// order evaluates <, <=, > and >=.
func order(op operator, left, right value) truth {
	if left.kind == null || right.kind == null {
		return unknown
	}
	if left.kind == text && right.kind == text {
		left = left.as(double)
	}
	left, right = left.as(right.kind), right.as(left.kind)
	if !left.isNumber() || !right.isNumber() {
		return failed
	}
	switch c := compareNumbers(left, right); op {
	case opLess:
		return truthOf(c < 0)
	case opLessOrEqual:
		return truthOf(c <= 0)
	case opGreater:
		return truthOf(c > 0)
	default:
		return truthOf(c >= 0)
	}
}

func compareNumbers(a, b value) int {
	if a.kind != double && b.kind != double {
		return cmp.Compare(a.integer, b.integer)
	}
	return cmp.Compare(a.rank(), b.rank())
}

// rank is a number's place in Java's order of doubles, where -0.0 is less than 0.0,
// and NaN is equal to itself and greater than all others.
func (v value) rank() int64 {
	f := v.float
	if v.kind != double {
		f = float64(v.integer)
	}
	magnitude := int64(math.Float64bits(math.Abs(f)))
	switch {
	case math.IsNaN(f):
		return math.MaxInt64
	case math.Signbit(f):
		return -magnitude - 1
	}
	return magnitude
}

func cutSign(s []byte) (rest []byte, negative bool) {
	if len(s) > 0 && isSign(s[0]) {
		return s[1:], s[0] == '-'
	}
	return s, false
}

// parseInteger accepts what Java's Long.valueOf does, from -highest-1 to highest.
func parseInteger(s []byte, highest uint64) (int64, bool) {
	s, negative := cutSign(s)
	if negative {
		highest++
	}
	var n uint64
	for rest := s; len(rest) > 0; {
		r, size := utf8.DecodeRune(rest)
		digit, ok := digitOf(r)
		if !ok || n > (highest-digit)/10 {
			return 0, false
		}
		n, rest = n*10+digit, rest[size:]
	}
	if negative {
		n = -n
	}
	return int64(n), len(s) > 0
}

// digitOf knows the digits of all scripts that fit in a Java char, such as the
// full-width ones of Chinese input methods.
func digitOf(r rune) (uint64, bool) {
	for _, digits := range unicode.Nd.R16 {
		if r >= rune(digits.Lo) && r <= rune(digits.Hi) {
			return uint64(r-rune(digits.Lo)) % 10, true
		}
	}
	return 0, false
}

// parseDouble accepts what Java's Double.valueOf does. Unlike strconv, that allows
// white space around the number and a suffix of d or f, and no underscores or "inf".
func parseDouble(s []byte) (float64, bool) {
	s, negative := cutSign(bytes.TrimFunc(s, func(r rune) bool { return r <= ' ' }))
	end := measureDouble(s)
	if end == 0 || end < len(s)-1 || end == len(s)-1 && lower(s[end]) != 'd' && lower(s[end]) != 'f' {
		if string(s) != "NaN" && string(s) != "Infinity" {
			return 0, false
		}
		end = len(s)
	}
	f, _ := strconv.ParseFloat(string(s[:end]), 64) // out of range it is infinite, as in Java
	if negative {
		f = -f
	}
	return f, true
}

// measureDouble returns the length of the decimal or hexadecimal number that s starts with, or 0.
func measureDouble(s []byte) int {
	start, digit, exponent := 0, isDigit, byte('e')
	hexadecimal := len(s) > 2 && s[0] == '0' && lower(s[1]) == 'x'
	if hexadecimal {
		start, digit, exponent = 2, isHexDigit, 'p'
	}
	mantissa := skip(s, start, digit)
	digits := mantissa - start
	if mantissa < len(s) && s[mantissa] == '.' {
		mantissa = skip(s, mantissa+1, digit)
		digits = mantissa - start - 1
	}
	end := skipExponent(s, mantissa, exponent)
	if digits == 0 || hexadecimal && end == mantissa {
		return 0
	}
	return end
}
