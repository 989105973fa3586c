package main

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/cli/display"
	"github.com/silo/silo/internal/cli/jsonl"
	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/inflate"
	"github.com/silo/silo/internal/store/engine"
)

// A messagePrinter prints the records of get, query and dump, and remembers what
// it could not print.
type messagePrinter struct {
	*app
	decompress bool
	logOffsets bool

	expander   inflate.Expander
	lines      jsonl.Printer
	printed    int
	unexpanded bool
	damaged    bool
	cure       string // the command that fixes the damage found so far
}

func (p *messagePrinter) addFlags(command *cobra.Command) {
	command.Flags().BoolVar(&p.decompress, "decompress", false, "expand compressed bodies in JSON too")
}

func (p *messagePrinter) print(r record.Record) error {
	p.printed++
	body, sysFlag := p.body(r)
	if p.json {
		p.lines.Out = p.out
		return p.lines.Print(r, body, sysFlag)
	}
	first := 1
	if p.logOffsets {
		first = 0
	}
	if p.table == nil {
		p.startTable([]display.Column{
			right("LOG OFFSET"), left("TOPIC"), right("QUEUE"), right("OFFSET"), left("STORED"), left("TAG"), left("KEYS"), left("BODY"),
		}[first:]...)
	}
	if label := controlLabel(r); label != "" {
		body = inflate.Stored([]byte(label))
	}
	return p.rowWithBody([]string{
		number(r.LogOffset()), string(r.Topic()), number(r.QueueID()), queueOffset(r), display.Time(time.UnixMilli(r.StoreTime())),
		cmp.Or(string(r.Properties().Get(record.PropertyTags)), "-"), cmp.Or(strings.Join(engine.KeysOf(r), " "), "-"),
	}[first:], body)
}

// rowWithBody adds a row to the table, whose last cell is the body.
func (a *app) rowWithBody(cells []string, body inflate.Body) error {
	if !body.Text {
		for start := range body.Pieces {
			return a.table.Row(append(cells, display.Binary(start, body.Size))...)
		}
	}
	if text, short := body.Short(); short {
		return a.table.Row(append(cells, string(text))...)
	}
	return a.table.LongRow(cells, body.Pieces)
}

// printWhole prints every field of one record.
func (p *messagePrinter) printWhole(r silo.Record) error {
	if p.json {
		return p.print(r.Bytes())
	}
	m, receipt := r.Message(), r.Receipt()
	fields := [][2]string{
		{"id", receipt.ID()},
		{"queue", r.Queue.String()},
		{"queue offset", queueOffset(r.Bytes())},
		{"log offset", number(r.LogOffset)},
		{"size", display.Count(receipt.Size, "byte")},
		{"born", fmt.Sprintf("%s at %s", display.Time(m.BornTime), m.BornHost)},
		{"stored", fmt.Sprintf("%s at %s", display.Time(receipt.StoreTime), receipt.StoreHost)},
		{"flag", number(m.Flag)},
		{"sysFlag", fmt.Sprintf("%#x", record.Record(r.Bytes()).SysFlag())},
		{"reconsumed", display.Count(int(m.ReconsumeTimes), "time")},
	}
	properties := r.Properties()
	for _, name := range slices.Sorted(maps.Keys(properties)) {
		fields = append(fields, [2]string{"property", name + "=" + properties[name]})
	}
	body, _ := p.body(r.Bytes())
	if err := p.printFields(fields); err != nil {
		return err
	}
	return p.rowWithBody([]string{"body"}, body)
}

func (p *messagePrinter) body(r record.Record) (inflate.Body, int32) {
	if p.json && !p.decompress {
		return inflate.Stored(r.Body()), r.SysFlag()
	}
	body, sysFlag, err := p.expander.Expand(r.Body(), r.SysFlag())
	if err != nil {
		p.unexpanded = true
		p.note("%s offset %d: %v; it is printed as stored", r.Queue(), r.QueueOffset(), err)
	}
	return body, sysFlag
}

// passDamage prints and remembers an error that is damage, and returns any other error.
func (p *messagePrinter) passDamage(prefix string, err error) error {
	damage, ok := errors.AsType[*silo.CorruptionError](err)
	if !ok {
		return err
	}
	p.note("%s%s is damaged at byte %d: %s", prefix, damage.File, damage.Offset, damage.Reason)
	p.damaged = true
	if p.cure != fault.CureRepair { // repair also fixes everything that recover fixes
		p.cure = damage.Cure
	}
	return nil
}

// outcome is the command's result once all that could be read has been printed.
func (p *messagePrinter) outcome() error {
	switch {
	case p.cure != "":
		p.note("the store is damaged, and the output is incomplete; next, run: %s", p.commandLine(p.cure))
		return exitStatus(exitDamaged)
	case p.damaged: // the damage is in a single dumped file, which no command fixes
		return exitStatus(exitDamaged)
	case p.unexpanded && p.decompress:
		return exitStatus(exitFailed)
	}
	return nil
}

// controlLabel describes a record that the store has written for itself, in place of its
// body. It returns "" for a message.
func controlLabel(r record.Record) string {
	switch {
	case r.Controls() == record.Leases:
		return "(control record: leases and acknowledgements)"
	case r.Controls() == record.Timers:
		return "(control record: ends timers)"
	case r.Deletes() != "":
		return "(tombstone: deletes the topic " + r.Deletes() + ")"
	case r.IsCover():
		return "(cover: replaces damaged records)"
	}
	return ""
}

func queueOffset(r record.Record) string {
	if controlLabel(r) != "" {
		return "-"
	}
	switch r.SysFlag() & record.TransactionMask {
	case record.TransactionPrepared:
		return "prepared"
	case record.TransactionRollback:
		return "rollback"
	}
	return number(r.QueueOffset())
}

// offsets describes a range that is not empty by its first and last offset.
func offsets(q silo.QueueRange) string {
	if q.Max-q.Min == 1 {
		return fmt.Sprintf("%s offset %d", q.Queue, q.Min)
	}
	return fmt.Sprintf("%s offsets %d to %d", q.Queue, q.Min, q.Max-1)
}

func number[N ~int | ~int32 | ~int64](n N) string { return strconv.FormatInt(int64(n), 10) }
