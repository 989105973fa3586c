package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/silo/silo/internal/cli/admin"
	"github.com/silo/silo/internal/cli/display"
	"github.com/silo/silo/internal/server/api"
	"github.com/silo/silo/internal/server/core"
)

func (m *adminApp) sendCommand() *cobra.Command {
	var message core.NewMessage
	var body, bodyPath, deliverAt string
	var properties []string
	command := &cobra.Command{
		Use:   "send TOPIC --body TEXT",
		Short: "Send one message",
		Long: `Send one message to a topic that exists. In a cluster it goes to the first master,
by name, that has the topic and can be reached; --broker chooses another.

` + dueHelp,
		Example: `  silo admin send orders --body hello --tag paid --key order-17
  silo admin send orders --body-file order.json --property region=north
  silo admin send reminders --body renew --deliver-at 2h`,
	}
	flags := command.Flags()
	flags.StringVar(&body, "body", "", "the message's body `TEXT`")
	flags.StringVar(&bodyPath, "body-file", "", "send the bytes of a `FILE` as they are; - is standard input")
	queue := flags.IntP("queue", "q", 0, "the queue's `ID` (default: the broker chooses)")
	flags.StringVar(&message.Tag, "tag", "", "the message's `TAG`")
	flags.StringArrayVarP(&message.Keys, "key", "k", nil, "a `KEY` of the message; may be repeated")
	flags.StringArrayVarP(&properties, "property", "p", nil, "a property, as `NAME=VALUE`; may be repeated")
	flags.StringVar(&message.MessageGroup, "message-group", "", "the `NAME` within which a FIFO topic keeps the order")
	flags.StringVar(&deliverAt, "deliver-at", "", "hold it back until this `TIME`")
	flags.IntVar(&message.DelayLevel, "delay-level", 0, "hold it back for the broker's delay level `N`")
	return m.online(changes(command), func(ctx context.Context, args []string) (err error) {
		message.Topic, message.QueueID, message.Properties = args[0], given(flags, "queue", queue), map[string]string{}
		for _, property := range properties {
			name, value, found := strings.Cut(property, "=")
			if _, repeated := message.Properties[name]; !found || name == "" || repeated {
				return usagef("--property %q must be NAME=VALUE, with each name given once", property)
			}
			message.Properties[name] = value
		}
		if deliverAt != "" {
			due, _, err := parseDue(deliverAt, time.Now())
			if err != nil {
				return usagef("--deliver-at %q: %w", deliverAt, err)
			}
			message.DeliverAt = max(due.UnixMilli(), 1) // 0 would mean now
		}
		switch {
		case (body == "") == (bodyPath == ""):
			return usagef("give the body with either --body TEXT or --body-file FILE")
		case body != "":
			message.Binary = []byte(body) // a JSON string would not keep bytes that are not UTF-8
		default:
			if message.Binary, err = readBody(ctx, bodyPath); err != nil {
				return err
			}
		}
		return m.send(ctx, message)
	})
}

// maxBodyBytes is the largest body that fits a request as Base64. A broker's own limit is 4 MiB by default.
const maxBodyBytes = 8 << 20

func readBody(ctx context.Context, path string) ([]byte, error) {
	file := os.Stdin
	if path != "-" {
		var err error
		if file, err = os.Open(path); err != nil {
			return nil, fmt.Errorf("can't read the body: %w", err)
		}
		defer file.Close()
	}
	body, err := interruptible(ctx, func() ([]byte, error) { return io.ReadAll(io.LimitReader(file, maxBodyBytes+1)) })
	if len(body) > maxBodyBytes {
		return nil, fmt.Errorf("the body has more than %d MiB, which is the most that silo admin sends", maxBodyBytes>>20)
	}
	return body, err
}

// sentJSON is a receipt. That of a delayed message says where it waits.
type sentJSON struct {
	Outcome string `json:"outcome"`
	core.SentMessage
}

// send tries the masters in turn, but only as long as it is certain that none has stored the message.
func (m *adminApp) send(ctx context.Context, message core.NewMessage) error {
	masters, err := m.masters(ctx)
	if err != nil {
		return err
	}
	var missing error
	var mayExist bool
	for i, b := range masters {
		sent, err := admin.Call(ctx, m.client, b, api.SendMessage, message)
		switch {
		case err == nil:
			return m.printSent(b, message.Topic, sent)
		case errors.Is(err, core.ErrNoTopic):
			missing = fmt.Errorf("%w\nto create it, run: silo admin topic create %s", err, display.ShellWord(message.Topic))
		case cantBeAsked(err) && i+1 < len(masters):
			m.note("%s is passed over: %v", b, err)
			mayExist = mayExist || !m.client.Lacks(ctx, b, message.Topic)
		default:
			m.fail(b, err)
			return nil
		}
	}
	if mayExist {
		return nowhereElse("topic")
	}
	return missing
}

func (m *adminApp) printSent(b admin.Broker, topic string, sent core.SentMessage) error {
	if sent.Warning != "" {
		m.note("%s: %s", b.Label(), sent.Warning)
	}
	switch {
	case m.json:
		return m.printAt(b, sentJSON{"sent", sent})
	case sent.DeliverAt != 0:
		m.printf("%s: stored %s, which is due in %s at %s", b.Label(), sent.UniqueKey, topic, timestamp(sent.DeliverAt))
	default:
		m.printf("%s: stored %s in %s, queue %d, offset %d", b.Label(), sent.UniqueKey, topic, sent.QueueID, sent.QueueOffset)
	}
	return nil
}
