package console

import (
	"encoding/base64"
	"encoding/hex"
	"errors"
	"math"
	"strings"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/server/acl"
	"github.com/silo/silo/internal/server/core"
)

const sendTitle = "Send a message"

// maxPropertiesBytes is more than a message can have, and bounds the memory for splitting them.
const maxPropertiesBytes = 64 << 10

// maySend reports whether the account may send to the topic of the URL or, without one, to any.
func (r *request) maySend() bool {
	if topic := r.text("topic"); topic != "" {
		return r.core.MaySend(r.from, topic) == nil
	}
	return r.mayOnSome(acl.TopicType, acl.Publish)
}

func showSend(r *request) error {
	if !r.mayOnSome(acl.TopicType, acl.Publish) {
		return r.refusal("send a message")
	}
	page := map[string]any{"Form": r.Form}
	if r.text("topic") == "" {
		topics, err := r.largestTopics()
		if err != nil {
			return err
		}
		page["Topics"] = topics
	} else if err := r.core.MaySend(r.from, r.text("topic")); err != nil {
		return err
	}
	return r.show("send.html", sendTitle, page)
}

func sendMessage(r *request) error {
	m, err := r.newMessage()
	var sent core.SentMessage
	if err == nil {
		sent, err = r.core.SendMessage(r.ctx, r.from, m)
	}
	if err != nil {
		return r.showFailed(err, "send.html", sendTitle, map[string]any{"Form": r.Form, "Problem": sentence(err)})
	}
	target, notice := messageURL(sent.LogOffset), "The message is sent, with the id "+sent.UniqueKey+"."
	if sent.Warning != "" {
		notice += "\n" + sentence(errors.New(sent.Warning))
	}
	if _, err := r.core.Lookup(r.ctx, r.from, sent.LogOffset); err != nil { // an account may send what it may not read
		target = link("/messages/send", "topic", m.Topic)
	}
	return r.redirect(target, notice)
}

// newMessage reads the form.
func (r *request) newMessage() (m core.NewMessage, err error) {
	if len(r.text("keys"))+len(r.text("properties")) > maxPropertiesBytes {
		return m, fault.Invalid("the keys and properties take over %d bytes; shorten them", maxPropertiesBytes)
	}
	m = core.NewMessage{Topic: r.text("topic"), Tag: r.text("tag"), Keys: strings.Fields(r.text("keys")), MessageGroup: r.text("messageGroup")}
	if m.Topic == "" {
		return m, fault.Invalid("give the topic to send to")
	} else if m.QueueID, err = r.queue(); err != nil {
		return m, err
	} else if m.Properties, err = parseProperties(r.text("properties")); err != nil {
		return m, err
	} else if m.Binary, err = parseBody(r.Form.Get("body"), r.text("encoding")); err != nil {
		return m, err
	} else if m.DeliverAt, err = r.millis("deliverAt"); err != nil {
		return m, err
	}
	if text := r.text("delay"); text != "" {
		delay, err := time.ParseDuration(strings.ToLower(strings.ReplaceAll(text, " ", "")))
		if err != nil || delay < time.Millisecond {
			return m, fault.Invalid("the delay is %.40q; give one such as 30s, 10m or 1h30m", text)
		}
		m.DelayMillis = delay.Milliseconds()
	}
	level, err := r.number("level", 0)
	m.DelayLevel = int(min(level, math.MaxInt32))
	return m, err
}

// parseProperties reads lines of NAME=VALUE.
func parseProperties(text string) (map[string]string, error) {
	properties := map[string]string{}
	for line := range strings.Lines(text) {
		name, value, _ := strings.Cut(line, "=")
		name, value = strings.TrimSpace(name), strings.TrimSpace(value)
		switch {
		case strings.TrimSpace(line) == "":
			continue
		case name == "" || value == "":
			return nil, fault.Invalid("the property %.40q needs a name and a value, as in region=eu", strings.TrimSpace(line))
		case properties[name] != "":
			return nil, fault.Invalid("the property %.40q is given twice; keep one", name)
		}
		properties[name] = value
	}
	return properties, nil
}

func parseBody(text, encoding string) (body []byte, err error) {
	var packed strings.Builder
	for word := range strings.FieldsSeq(text) {
		packed.WriteString(word)
	}
	switch encoding {
	case "", "text":
		return []byte(strings.ReplaceAll(text, "\r\n", "\n")), nil // a browser sends each line break as CRLF
	case "hex":
		body, err = hex.DecodeString(packed.String())
	case "base64":
		body, err = base64.RawStdEncoding.DecodeString(strings.TrimRight(packed.String(), "="))
	default:
		err = errors.New("the formats are text, hex and base64")
	}
	if err != nil {
		return nil, fault.Invalid("the body is not %.20s (%v); correct it, or choose another format", encoding, err)
	}
	return body, nil
}
