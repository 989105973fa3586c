package filter

import (
	"slices"
	"strings"
)

type tokenKind uint8

const (
	tokenEnd    tokenKind = iota
	tokenSymbol           // a keyword, an operator or punctuation
	tokenName
	tokenString
	tokenInteger
	tokenFloat
	tokenInvalid
)

type token struct {
	kind tokenKind
	text string // as it is written, except that a keyword is in upper case
	at   int    // the offset in the expression
}

var (
	keywords = []string{"AND", "BETWEEN", "CONTAINS", "ENDSWITH", "FALSE", "IN", "IS", "NOT", "NULL", "OR", "STARTSWITH", "TRUE"}
	// An operator comes before those that are a prefix of it.
	operators = []string{"<>", "<=", ">=", "<", ">", "=", "(", ")", ",", "+", "-"}
)

// scan returns the longest token at an offset, and the offset after it.
func scan(expression string, from int) (t token, end int) {
	rest := skipBlanks(expression[from:])
	at := len(expression) - len(rest)
	kind, n := measure(rest)
	t = token{kind: kind, text: rest[:n], at: at}
	if kind == tokenName {
		if i := slices.IndexFunc(keywords, func(keyword string) bool { return strings.EqualFold(keyword, t.text) }); i >= 0 {
			t.kind, t.text = tokenSymbol, keywords[i]
		}
	}
	return t, at + n
}

// skipBlanks skips white space and comments. As in RocketMQ, a comment that does not
// end is none: -- without a line break after it is two minus signs.
func skipBlanks(text string) string {
	for {
		text = strings.TrimLeft(text, " \t\n\r\f")
		end, closing := -1, 0
		switch {
		case strings.HasPrefix(text, "--"):
			end, closing = strings.IndexAny(text[2:], "\n\r"), 1
		case strings.HasPrefix(text, "/*"):
			end, closing = strings.Index(text[2:], "*/"), 2
		}
		if end < 0 {
			return text
		}
		text = text[2+end+closing:]
	}
}

// measure returns the kind and the length of the token that text starts with.
func measure(text string) (tokenKind, int) {
	switch {
	case text == "":
		return tokenEnd, 0
	case text[0] == '\'':
		return measureString(text)
	case isDigit(text[0]), text[0] == '.' && len(text) > 1 && isDigit(text[1]):
		return measureNumber(text)
	case isNamePart(text[0]):
		return tokenName, skip(text, 0, isNamePart)
	}
	for _, operator := range operators {
		if strings.HasPrefix(text, operator) {
			return tokenSymbol, len(operator)
		}
	}
	return tokenInvalid, 0
}

func measureString(text string) (tokenKind, int) {
	kind, end := tokenInvalid, 0
	for i := 1; i < len(text); i++ {
		if text[i] != '\'' {
			continue
		}
		// The string ends here, unless the quote is doubled and another one follows later.
		i++
		kind, end = tokenString, i
		if i == len(text) || text[i] != '\'' {
			break
		}
	}
	return kind, end
}

func measureNumber(text string) (tokenKind, int) {
	digits := skip(text, 0, isDigit)
	end := digits
	if end < len(text) && text[end] == '.' {
		end = skip(text, end+1, isDigit)
	}
	end = skipExponent(text, end, 'e')
	switch {
	case end > digits:
		return tokenFloat, end
	case text[0] == '0':
		return tokenInteger, 1 // 010 is 0 followed by 10, and 0L is 0 followed by a name
	case end < len(text) && lower(text[end]) == 'l':
		end++
	}
	return tokenInteger, end
}

// skip returns the offset of the first byte, from i on, that is not in a class.
func skip[T string | []byte](text T, i int, class func(byte) bool) int {
	for i < len(text) && class(text[i]) {
		i++
	}
	return i
}

// skipExponent returns the offset after the exponent at i, or i if there is none.
func skipExponent[T string | []byte](text T, i int, letter byte) int {
	if i+1 >= len(text) || lower(text[i]) != letter {
		return i
	}
	digits := i + 1
	if isSign(text[digits]) {
		digits++
	}
	if end := skip(text, digits, isDigit); end > digits {
		return end
	}
	return i
}

// lower is right for ASCII letters, and turns no other byte into one.
func lower(c byte) byte { return c | 0x20 }

func isSign(c byte) bool     { return c == '+' || c == '-' }
func isDigit(c byte) bool    { return c >= '0' && c <= '9' }
func isHexDigit(c byte) bool { return isDigit(c) || lower(c) >= 'a' && lower(c) <= 'f' }
func isNamePart(c byte) bool {
	return isDigit(c) || lower(c) >= 'a' && lower(c) <= 'z' || c == '_' || c == '$'
}
