package broker

import (
	"strconv"
	"strings"
	"unicode"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/server/catalog"
	"github.com/silo/silo/internal/server/core"
)

func (s *settings) readTopics() error {
	for _, text := range s.Topics {
		t, err := parseTopic(text)
		if err != nil {
			return err
		}
		s.topics = append(s.topics, t)
	}
	return nil
}

// parseTopic reads NAME[:QUEUES][:TYPE].
func parseTopic(text string) (catalog.Topic, error) {
	parts := strings.Split(text, ":")
	name, rest := parts[0], parts[1:]
	typeName := ""
	if last := len(rest) - 1; last >= 0 && strings.IndexFunc(rest[last], unicode.IsLetter) == 0 {
		typeName, rest = rest[last], rest[:last]
	}
	queues := core.DefaultQueues
	if len(rest) > 0 {
		var err error
		queues, err = strconv.Atoi(rest[0])
		if err != nil || len(rest) > 1 || queues < 1 || queues > catalog.MaxQueues {
			return catalog.Topic{}, badTopic(text, "")
		}
	}
	if err := core.CheckUserTopic(name); err != nil {
		return catalog.Topic{}, err
	}
	t := catalog.NewTopic(name, queues)
	if typeName == "" {
		return t, nil
	}
	messageType, err := catalog.ParseType(typeName)
	if err != nil {
		return catalog.Topic{}, badTopic(text, ": "+err.Error())
	}
	return t.WithType(messageType), nil
}

func badTopic(text, cause string) error {
	return fault.Invalid("the topic %q must be NAME or NAME:QUEUES, with 1 to %d queues, and may end in :TYPE%s", text, catalog.MaxQueues, cause)
}
