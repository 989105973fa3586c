package jsonl

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/timer"
)

// fields is a line of input.
type fields struct {
	Topic          string            `json:"topic"`
	QueueID        int32             `json:"queueId"`
	Body           *string           `json:"body"`
	BodyBase64     *string           `json:"bodyBase64"`
	Tags           string            `json:"tags"`
	Keys           []string          `json:"keys"`
	Properties     map[string]string `json:"properties"`
	DelayLevel     int32             `json:"delayLevel"`
	DeliverAt      json.RawMessage   `json:"deliverAt"`
	Flag           int32             `json:"flag"`
	SysFlag        int32             `json:"sysFlag"`
	BornTimestamp  *int64            `json:"bornTimestamp"`
	BornHost       string            `json:"bornHost"`
	ReconsumeTimes int32             `json:"reconsumeTimes"`
	PreparedOffset int64             `json:"preparedTransactionOffset"`
	EndsTimers     []int64           `json:"endsTimers"`

	QueueOffset     assigned `json:"queueOffset"`
	CommitLogOffset assigned `json:"commitLogOffset"`
	OffsetMsgID     assigned `json:"offsetMsgId"`
	Size            assigned `json:"size"`
	StoreTimestamp  assigned `json:"storeTimestamp"`
	StoreHost       assigned `json:"storeHost"`
}

const fieldNames = "topic, queueId, body, bodyBase64, tags, keys, properties, delayLevel, deliverAt, flag, sysFlag, " +
	"bornTimestamp, bornHost, reconsumeTimes and preparedTransactionOffset"

// An assigned field is printed by get, but is not stored: the store assigns a new value.
// It may hold anything.
type assigned struct {
	given bool
	value int64 // if it is a number
}

func (a *assigned) UnmarshalJSON(text []byte) error {
	a.given = string(text) != "null"
	if text[0] != '"' {
		a.value, _ = strconv.ParseInt(string(text), 10, 64)
	}
	return nil
}

// decode reads one line, which is not blank.
func decode(line []byte) (*fields, error) {
	if bytes.IndexByte(line[:min(len(line), 2)], 0) >= 0 {
		return nil, errors.New("this is not text, or it is UTF-32, or UTF-16 without a byte-order mark; save the input as UTF-8")
	}
	// Package json would quietly store U+FFFD for either of these.
	if !utf8.Valid(line) {
		return nil, errors.New("the line is not UTF-8; save the input as UTF-8, or give a binary body as bodyBase64")
	}
	if hasLoneSurrogate(line) {
		return nil, errors.New(`a \u escape is half of a surrogate pair; give a body that is not text as bodyBase64`)
	}
	if line[0] != '{' {
		return nil, explainStray(line)
	}
	decoder := json.NewDecoder(bytes.NewReader(line))
	decoder.DisallowUnknownFields()
	f := new(fields)
	if err := decoder.Decode(f); err != nil {
		return nil, explain(err, line)
	}
	if rest := line[decoder.InputOffset():]; len(rest) > 0 {
		return nil, explainStray(rest)
	}
	if name, found := repeatedName(line); found {
		return nil, fmt.Errorf("%.80q is given twice; keep one, and give each message a line of its own", name)
	}
	return f, nil
}

var errNotOneObject = errors.New(`each line must be one whole JSON object, such as {"topic":"orders","body":"hello"}` +
	" (jq -c . joins indented objects, and jq -c '.[]' splits an array)")

// explainStray returns the error for text before or after the line's object.
func explainStray(text []byte) error {
	if bytes.ContainsRune(text, '\r') {
		return errors.New("the line ends in CR alone; save the input with LF or CRLF line ends")
	}
	if c, _ := utf8.DecodeRune(bytes.TrimSpace(text)); !unicode.IsGraphic(c) {
		return fmt.Errorf("the invisible character %U is outside the JSON object; remove it", c)
	}
	return errNotOneObject
}

func explain(err error, line []byte) error {
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("the JSON is cut short: %w", errNotOneObject)
	}
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		// The library shows the first byte of such a character as a Latin-1 letter.
		at := min(max(int(syntax.Offset)-1, 0), len(line))
		switch c, _ := utf8.DecodeRune(line[at:]); {
		case strings.Contains(syntax.Error(), "escape"):
			return fmt.Errorf(`broken JSON at byte %d: %q is not valid in an escape; write \\ for a backslash`, syntax.Offset, c)
		case c >= utf8.RuneSelf && c != utf8.RuneError:
			return fmt.Errorf(`broken JSON at byte %d: %#U is outside a string; type plain quotes, colons, commas and spaces`, syntax.Offset, c)
		case c == '\'':
			return fmt.Errorf("broken JSON at byte %d: a string takes double quotes, not single ones", syntax.Offset)
		case (c == '}' || c == ']') && bytes.HasSuffix(bytes.TrimSpace(line[:at]), []byte(",")):
			return fmt.Errorf("broken JSON at byte %d: remove the comma before the %c", syntax.Offset, c)
		}
		return fmt.Errorf("broken JSON at byte %d: %w", syntax.Offset, err)
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Errorf("%s must be %s, but has a JSON %s", wrong.Field, wanted(wrong), wrong.Value)
	}
	if name, ok := strings.CutPrefix(err.Error(), "json: unknown field "); ok {
		return fmt.Errorf("unknown field %s; a message has %s", name, fieldNames)
	}
	return err
}

func wanted(wrong *json.UnmarshalTypeError) string {
	switch {
	case wrong.Field == "keys":
		return `a list of strings, such as ["order-17"]`
	case wrong.Field == "properties":
		return `an object of strings, such as {"attempt":"1"}`
	case wrong.Field == "endsTimers":
		return "a list of offsets, as silo dump prints it"
	case wrong.Field == "tags":
		return "one string"
	case wrong.Type.Kind() == reflect.String:
		return "a string"
	}
	return fmt.Sprintf("a whole number of %d bits at most, without quotes", wrong.Type.Size()*8)
}

func hasLoneSurrogate(line []byte) bool {
	for {
		i := bytes.IndexByte(line, '\\')
		if i < 0 || i+1 == len(line) {
			return false
		}
		line = line[i:]
		if first := escapedUnit(line); !utf16.IsSurrogate(first) {
			line = line[2:]
		} else if utf16.DecodeRune(first, escapedUnit(line[6:])) != utf8.RuneError {
			line = line[12:]
		} else {
			return true
		}
	}
}

// escapedUnit returns the value of the \uXXXX that text starts with, or 0.
func escapedUnit(text []byte) rune {
	if len(text) < 6 || text[0] != '\\' || text[1] != 'u' {
		return 0
	}
	unit, _ := strconv.ParseUint(string(text[2:6]), 16, 16)
	return rune(unit)
}

// message converts f, and may change f.Properties. It drops a DELAY property: a delayed
// message keeps that property after delivery, and its copy must not be delayed again.
func (f *fields) message() (silo.Message, error) {
	m := silo.Message{
		Queue:          silo.Queue{Topic: f.Topic, ID: int(f.QueueID)},
		Tag:            f.Tags,
		Keys:           f.Keys,
		Properties:     f.Properties,
		DelayLevel:     int(f.DelayLevel),
		Flag:           f.Flag,
		SysFlag:        f.SysFlag,
		ReconsumeTimes: f.ReconsumeTimes,
		PreparedOffset: silo.LogOffset(f.PreparedOffset),
	}
	if f.Topic == "" {
		return m, errors.New(`the message has no "topic"`)
	}
	if f.BornTimestamp != nil {
		m.BornTime = time.UnixMilli(*f.BornTimestamp)
	}
	var err error
	if m.DeliverAt, err = parseDue(f.DeliverAt, f.Properties[timer.PropertyDue] == string(f.DeliverAt)); err != nil {
		return m, err
	} else if !m.DeliverAt.IsZero() && f.DelayLevel != 0 {
		return m, errors.New("the message has both deliverAt and delayLevel; give one")
	}
	if f.BornHost != "" {
		if m.BornHost, err = netip.ParseAddrPort(f.BornHost); err != nil {
			return m, fmt.Errorf("bornHost %q must be an IP address and a port, such as 192.0.2.7:4000 or [::1]:4000", f.BornHost)
		}
	}
	if m.Body, err = f.body(); err != nil {
		return m, err
	}
	err = moveTagAndKeys(&m)
	return m, err
}

func (f *fields) body() ([]byte, error) {
	switch {
	case f.Body != nil && f.BodyBase64 != nil:
		return nil, errors.New("the message has both body and bodyBase64; give one")
	case f.Body != nil:
		return []byte(*f.Body), nil
	case f.BodyBase64 == nil:
		return nil, nil
	}
	body, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(*f.BodyBase64, "=\r\n"))
	if err != nil {
		return nil, fmt.Errorf("bodyBase64 is not standard Base64: %w", err)
	}
	return body, nil
}

// moveTagAndKeys moves TAGS and KEYS from the properties to their own fields.
func moveTagAndKeys(m *silo.Message) error {
	if tag := m.Properties[record.PropertyTags]; tag != "" {
		if m.Tag != "" && m.Tag != tag {
			return errors.New("tags and the property TAGS differ; give one")
		}
		m.Tag = tag
	}
	if keys := strings.FieldsFunc(m.Properties[record.PropertyKeys], func(r rune) bool { return r == ' ' }); len(keys) > 0 {
		if len(m.Keys) > 0 && !slices.Equal(m.Keys, keys) {
			return errors.New("keys and the property KEYS differ; give one")
		}
		m.Keys = keys
	}
	for _, name := range []string{record.PropertyTags, record.PropertyKeys, record.PropertyDelay} {
		delete(m.Properties, name)
	}
	return nil
}
