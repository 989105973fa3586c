package console

import (
	"errors"
	"fmt"

	"github.com/silo/silo/internal/server/acl"
	"github.com/silo/silo/internal/server/core"
)

func listTopics(r *request) error {
	l, err := r.list("topic", false)
	if err != nil {
		return err
	}
	all := r.text("show") == "all"
	page, err := r.core.ListTopics(r.ctx, r.from, core.TopicListing{Listing: l.Listing, All: all})
	if err != nil {
		return err
	}
	l.Total = page.Total
	return r.show("topics.html", "Topics", map[string]any{"List": l, "Topics": page.Items, "All": all, "MayCreate": r.mayOnSome(acl.TopicType, acl.Create)})
}

func (r *request) topic() (core.TopicDetail, error) {
	return r.core.ShowTopic(r.ctx, r.from, core.TopicName{Topic: r.PathValue("topic")})
}

func showTopic(r *request) error {
	topic, err := r.topic()
	if err != nil {
		return err
	}
	groupList, groupErr := r.list("lag", true)
	queueList, queueErr := r.listWithPrefix("queue-", "queueId", false)
	if err := errors.Join(groupErr, queueErr); err != nil {
		return err
	}
	groups, err := r.core.ListLag(r.ctx, r.from, core.LagListing{Listing: groupList.Listing, Topic: topic.Name})
	if err != nil {
		return err
	}
	queues, err := r.core.ListQueues(r.ctx, r.from, core.QueueListing{Listing: queueList.Listing, Topic: topic.Name})
	if err != nil {
		return err
	}
	groupList.Total, queueList.Total = groups.Total, queues.Total
	return r.show("topic.html", topic.Name, map[string]any{
		"Topic": topic, "GroupList": groupList, "Groups": groups.Items, "QueueList": queueList, "Queues": queues.Items,
	})
}

func newTopic(r *request) error {
	if !r.mayOnSome(acl.TopicType, acl.Create) {
		return r.refusal("create a topic")
	}
	return r.show("topic-settings.html", "Create a topic", newSettingsForm("", "queues", core.DefaultQueues))
}

func createTopic(r *request) error {
	f, name := r.postedSettings(""), r.text("name")
	queues := f.number("queues")
	return r.save(f, "topic-settings.html", topicURL(name), "The topic is created.", func() (core.Changed, error) {
		return r.core.CreateTopic(r.ctx, r.from, core.TopicChange{Topic: name, ReadQueues: queues, WriteQueues: queues, Type: f.text("messageType")})
	})
}

func showTopicSettings(r *request) error {
	t, err := r.topic()
	if err != nil {
		return err
	} else if !t.MayEdit {
		return r.refusal("change the topic " + t.Name)
	}
	return r.show("topic-settings.html", "Settings of "+t.Name, newSettingsForm(t.Name,
		"readQueues", t.ReadQueues, "writeQueues", t.WriteQueues, "readable", t.Readable, "writable", t.Writable, "messageType", t.Type))
}

func editTopic(r *request) error {
	f := r.postedSettings(r.PathValue("topic"))
	change := core.TopicChange{
		Topic: f.Name, ReadQueues: f.number("readQueues"), WriteQueues: f.number("writeQueues"),
		Readable: f.flag("readable"), Writable: f.flag("writable"), Type: f.text("messageType"),
	}
	if queues := change.ReadQueues; queues != nil && *queues > 0 && !r.confirmed() {
		if hidden, err := r.messagesBeyond(f.Name, *queues); err != nil {
			return err
		} else if hidden > 0 {
			return r.confirm(confirmation{
				Title: fmt.Sprintf("Leave %s with %s?", f.Name, count(*queues, "read queue")), Button: "Save anyway", Cancel: topicURL(f.Name),
				Effects: []string{
					fmt.Sprintf("Consumers no longer read the queues from number %d on, which hold %s.", *queues, count(hidden, "message")),
					"Those messages are kept until they expire. To drain the queues, lower only the write queues at first.",
				},
			})
		}
	}
	return r.save(f, "topic-settings.html", topicURL(f.Name), "The settings are saved.", func() (core.Changed, error) {
		return r.core.EditTopic(r.ctx, r.from, change)
	})
}

// messagesBeyond counts a topic's messages outside its first queues.
func (r *request) messagesBeyond(topic string, queues int) (messages int64, err error) {
	for offset := 0; ; offset += core.MaxPageItems {
		page, err := r.core.ListQueues(r.ctx, r.from, core.QueueListing{Topic: topic, Listing: core.Listing{Offset: offset, Limit: core.MaxPageItems}})
		if err != nil || len(page.Items) == 0 {
			return messages, err
		}
		for _, q := range page.Items {
			if q.ID >= queues {
				messages += q.Messages
			}
		}
	}
}

func deleteTopic(r *request) error {
	if name := r.PathValue("topic"); r.confirmed() {
		changed, err := r.core.RemoveTopic(r.ctx, r.from, core.TopicName{Topic: name})
		if err != nil {
			return err
		}
		return r.redirect("/topics", "The topic "+name+" is deleted.\n"+changed.Warning)
	}
	t, err := r.topic()
	if err != nil {
		return err
	} else if !t.MayRemove {
		return r.refusal("delete the topic " + t.Name)
	}
	effects := []string{fmt.Sprintf("This deletes %s in %s, and any timers that wait for the topic.", count(t.Messages, "message"), count(max(t.ReadQueues, t.WriteQueues), "queue"))}
	if t.Groups > 0 {
		effects = append(effects, fmt.Sprintf("It deletes the offsets of %s. The largest lag is %s.", count(t.Groups, "consumer group"), count(t.Lag, "message")))
	}
	if t.PutRate > 0 {
		effects = append(effects, fmt.Sprintf("Producers are still sending %s messages a second. They will fail, or create the topic again.", rate(t.PutRate)))
	}
	return r.confirm(confirmation{
		Title: "Delete the topic " + t.Name + "?", Effects: append(effects, "It can't be undone."), Button: "Delete the topic", Cancel: topicURL(t.Name),
	})
}
