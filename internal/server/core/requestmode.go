package core

import (
	"cmp"
	"maps"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/jsonfile"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/acl"
	"github.com/silo/silo/internal/server/members"
	"github.com/silo/silo/internal/store/checkpoint"
)

const (
	modesFile, modesTable = "messageRequestMode.json", "messageRequestModeMap"
	// maxRequestModes keeps the table within the one frame in which a replica fetches it.
	maxRequestModes = 16_384
)

// RequestMode is how a group gets the messages of a topic, if its members let the broker
// assign their queues. It only guides assignments: any group may pull or pop.
type RequestMode struct {
	Pop bool
	// Share is RocketMQ's popShareQueueNum: a member pops its own queues, and those of
	// this many other members. With 0 or less, each member pops all queues.
	Share int
}

// Name returns RocketMQ's name for the mode.
func (m RequestMode) Name() string {
	if m.Pop {
		return "POP"
	}
	return "PULL"
}

// ModeEntry is a request mode in RocketMQ's form, both in a request and in config/messageRequestMode.json.
type ModeEntry struct {
	Group string `json:"consumerGroup"`
	Mode  string `json:"mode"`
	Share int32  `json:"popShareQueueNum"`
	Topic string `json:"topic"`
}

// parse takes a mode's name or its ordinal, as RocketMQ does.
func (e ModeEntry) parse() (RequestMode, error) {
	switch strings.ToUpper(strings.TrimSpace(e.Mode)) {
	case "", "PULL", "0":
		return RequestMode{Share: int(e.Share)}, nil
	case "POP", "1":
		return RequestMode{Pop: true, Share: int(e.Share)}, nil
	}
	return RequestMode{}, fault.Invalid("the request mode is %.40q; give PULL or POP", e.Mode)
}

type modeTable map[GroupTopic]RequestMode

// requestModes is the modes that administrators have set.
type requestModes struct {
	editing sync.Mutex                // held from reading the table until its successor is saved
	table   atomic.Pointer[modeTable] // never changed in place, so that readers don't wait for the disk
}

func (c *Core) loadRequestModes() error {
	dir := c.store.Dir()
	path := dir.Join(checkpoint.ConfigDir, modesFile)
	document, _, err := jsonfile.Load(dir.FS, path)
	if err != nil {
		return err
	}
	table, problem := decodeModes(document)
	if problem != nil {
		c.config.Logger.Warn("request modes that can't be read are left out, so their groups get the default mode; set them again with mqadmin setConsumeMode", "file", path, "first", problem)
	}
	c.modes.table.Store(&table)
	return nil
}

// decodeModes returns the entries that can be read, and the first problem with the others.
func decodeModes(document *jsonfile.Object) (table modeTable, problem error) {
	var file struct {
		Topics map[string]map[string]any `json:"messageRequestModeMap"`
	}
	table = modeTable{}
	document, _ = document.Conform(&file) // only an enum can make it fail
	topics := document.Object(modesTable)
	if topics == nil && document.Len() > 0 {
		return table, fault.Invalid("there is no table %s", modesTable)
	}
	for _, topic := range topics.Keys() {
		groups := topics.Object(topic)
		if groups == nil {
			problem = cmp.Or(problem, fault.Invalid("the topic %.255s has no table of groups", topic))
		}
		for _, group := range groups.Keys() {
			mode, err := decodeMode(groups.Object(group))
			if err != nil {
				problem = cmp.Or(problem, fault.Invalid("the group %.255s of the topic %.255s: %v", group, topic, err))
				continue
			}
			table[GroupTopic{Group: group, Topic: topic}] = mode
		}
	}
	return table, problem
}

func decodeMode(object *jsonfile.Object) (RequestMode, error) {
	if object == nil {
		return RequestMode{}, fault.Invalid("its entry is not an object")
	}
	var entry ModeEntry
	object, _ = object.Conform(&entry) // only an enum can make it fail
	if err := object.Decode(&entry); err != nil {
		return RequestMode{}, fault.Invalid("its popShareQueueNum is not a number of 32 bits")
	}
	return entry.parse()
}

func (t modeTable) document() *jsonfile.Object {
	topics := map[string]map[string]ModeEntry{}
	for at, mode := range t {
		if topics[at.Topic] == nil {
			topics[at.Topic] = map[string]ModeEntry{}
		}
		topics[at.Topic][at.Group] = ModeEntry{Group: at.Group, Mode: mode.Name(), Share: int32(mode.Share), Topic: at.Topic}
	}
	return jsonfile.From(map[string]any{modesTable: topics})
}

// editRequestModes lets edit change a copy of the table. The copy applies once it is on the disk.
func (c *Core) editRequestModes(edit func(modeTable) error) error {
	c.modes.editing.Lock()
	defer c.modes.editing.Unlock()
	before := *c.modes.table.Load()
	table := maps.Clone(before)
	if err := edit(table); err != nil || maps.Equal(table, before) {
		return err
	}
	dir := c.store.Dir()
	if err := jsonfile.Save(dir.FS, dir.Join(checkpoint.ConfigDir, modesFile), table.document()); err != nil {
		return err
	}
	c.modes.table.Store(&table)
	return nil
}

// requestMode returns the mode that has been set, or else the broker's default. A retry
// topic is always pulled, so a group that has switched to POP still gets its earlier retries.
func (c *Core) requestMode(at GroupTopic) RequestMode {
	if strings.HasPrefix(at.Topic, record.RetryPrefix) {
		return RequestMode{}
	}
	if mode, found := (*c.modes.table.Load())[at]; found {
		return mode
	}
	return RequestMode{Pop: c.Live().PopByDefault, Share: c.Live().DefaultPopShare}
}

// RequestModes returns the modes that have been set, as config/messageRequestMode.json holds them.
func (c *Core) RequestModes(from Caller) ([]byte, error) {
	if err := c.MayOnCluster(from, acl.Get); err != nil {
		return nil, err
	}
	table := *c.modes.table.Load()
	if err := from.reserveList(len(table)); err != nil {
		return nil, err
	}
	return table.document().Compact(), nil
}

// SetRequestMode saves a group's mode for a topic, and tells its members to ask for their queues again.
func (c *Core) SetRequestMode(from Caller, entry ModeEntry) error {
	if err := c.MayOnCluster(from, acl.Update); err != nil {
		return err
	}
	at := GroupTopic{Group: entry.Group, Topic: entry.Topic}
	mode, err := entry.parse()
	if err != nil {
		return err
	}
	if strings.HasPrefix(at.Topic, record.RetryPrefix) {
		return fault.New(ErrDenied, "a retry topic is always pulled; set the mode of the topic that the group subscribes to")
	}
	if _, err := c.findTopic(at.Topic); err != nil {
		return err
	}
	g, err := c.findGroup(at.Group)
	if err != nil {
		return err
	}
	err = c.editRequestModes(func(table modeTable) error {
		if _, known := table[at]; !known && !c.makeRoomForMode(table) {
			return fault.Invalid("the broker has %d request modes, which is the limit; delete unused topics or groups, or set defaultMessageRequestMode", maxRequestModes)
		}
		table[at] = mode
		return c.ensureGroup(g)
	})
	if err == nil {
		c.notifyRebalance(at.Group, c.members.Members(members.ConsumerGroup(at.Group)))
	}
	return err
}

// makeRoomForMode reports whether the table can take another entry. As in RocketMQ, a mode
// outlives its topic and its group, but only until the table is full.
func (c *Core) makeRoomForMode(table modeTable) bool {
	if len(table) >= maxRequestModes {
		maps.DeleteFunc(table, func(at GroupTopic, _ RequestMode) bool {
			_, hasTopic := c.topics.Get(at.Topic)
			_, hasGroup := c.groups.Get(at.Group)
			return !hasTopic || !hasGroup
		})
	}
	return len(table) < maxRequestModes
}
