package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/silo/silo/internal/cli/admin"
	"github.com/silo/silo/internal/cli/display"
)

// brokerJSON begins each line of JSON, except that of a message.
type brokerJSON struct {
	Name string `json:"brokerName,omitempty"`
	Addr string `json:"brokerAddr,omitempty"`
}

// printAt prints one line of JSON, with the fields of the broker and those of a struct.
func (m *adminApp) printAt(b admin.Broker, value any) error {
	return m.printJoined(brokerJSON{b.Name, b.Addr}, value)
}

// printJoined prints the fields of several structs as one object.
func (m *adminApp) printJoined(parts ...any) error {
	var fields []string
	for _, part := range parts {
		var text bytes.Buffer
		encoder := json.NewEncoder(&text)
		encoder.SetEscapeHTML(false)
		if err := encoder.Encode(part); err != nil {
			return err
		}
		if inner := text.Bytes()[1 : text.Len()-len("}\n")]; len(inner) > 0 {
			fields = append(fields, string(inner))
		}
	}
	_, err := m.out.WriteString("{" + otherControls.Replace(strings.Join(fields, ",")) + "}\n")
	return err
}

// otherControls escapes the control characters that JSON allows, and that a terminal would interpret.
var otherControls = func() *strings.Replacer {
	var pairs []string
	for r := '\u007f'; r <= '\u009f'; r++ {
		pairs = append(pairs, string(r), fmt.Sprintf(`\u%04x`, r))
	}
	return strings.NewReplacer(pairs...)
}()

// A listing says how a kind of item is printed for people.
type listing[T any] struct {
	columns []display.Column
	cells   func(T) []string
	// none is the note for an empty list.
	none string
	// key, if set, brings the brokers' rows for one item together.
	key func(T) string
}

// print prints a whole list.
func (l listing[T]) print(m *adminApp, items []placed[T]) error {
	if l.key != nil {
		slices.SortStableFunc(items, func(a, b placed[T]) int { return cmp.Compare(l.key(a.value), l.key(b.value)) })
	}
	for _, item := range items {
		if err := l.printRow(m, item.broker, item.value); err != nil {
			return err
		}
	}
	if len(items) == 0 && l.none != "" && !m.json && !m.failed {
		m.note("%s", l.none)
	}
	return nil
}

// printPart prints a table below one broker's printDetail.
func (l listing[T]) printPart(m *adminApp, items []T) error {
	if len(items) == 0 {
		return nil
	}
	err := m.endTable()
	m.startTable(l.columns...)
	for _, item := range items {
		err = cmp.Or(err, m.table.Row(l.cells(item)...))
	}
	return err
}

// printRow prints one item, and starts the table if there is none.
func (l listing[T]) printRow(m *adminApp, b admin.Broker, item T) error {
	if m.json {
		return m.printAt(b, item)
	}
	if m.table == nil {
		m.startTable(m.brokerColumn(l.columns)...)
	}
	return m.table.Row(m.brokerCell(b, l.cells(item))...)
}

func (m *adminApp) brokerColumn(others []display.Column) []display.Column {
	if m.several {
		return append([]display.Column{left("BROKER")}, others...)
	}
	return others
}

func (m *adminApp) brokerCell(b admin.Broker, others []string) []string {
	if m.several {
		return append([]string{b.Label()}, others...)
	}
	return others
}

// endTable finishes the table that is being printed, if any, with an empty line.
func (m *adminApp) endTable() error {
	if m.table == nil {
		return nil
	}
	err := m.flush()
	m.table = nil
	m.printf("")
	return err
}

// printDetail prints one broker's labels and values, apart from what came before.
func (m *adminApp) printDetail(b admin.Broker, fields [][2]string) error {
	if err := m.endTable(); err != nil {
		return err
	}
	return m.printFields(append([][2]string{{"broker", b.String()}}, fields...))
}

func labels(brokers []admin.Broker) string {
	names := make([]string, len(brokers))
	for i, b := range brokers {
		names[i] = b.Label()
	}
	return strings.Join(names, ", ")
}

func rate(perSecond float64) string { return strconv.FormatFloat(perSecond, 'f', 1, 64) }

func seconds(n int64) string { return (time.Duration(n) * time.Second).String() }

func timestamp(millis int64) string {
	if millis == 0 {
		return "-"
	}
	return display.Time(time.UnixMilli(millis))
}

func orDash(text string) string { return cmp.Or(text, "-") }

func yesNo(is bool) string {
	if is {
		return "yes"
	}
	return "no"
}
