package console

import (
	"errors"
	"fmt"

	"github.com/silo/silo/internal/server/acl"
	"github.com/silo/silo/internal/server/catalog"
	"github.com/silo/silo/internal/server/core"
)

func listGroups(r *request) error {
	l, err := r.list("lag", true)
	if err != nil {
		return err
	}
	behind := r.text("show") == "behind"
	page, err := r.core.ListGroups(r.ctx, r.from, core.GroupListing{Listing: l.Listing, Behind: behind})
	if err != nil {
		return err
	}
	l.Total = page.Total
	return r.show("groups.html", "Consumer groups", map[string]any{"List": l, "Groups": page.Items, "Behind": behind, "MayCreate": r.mayOnSome(acl.GroupType, acl.Create)})
}

func (r *request) group() (core.GroupDetail, error) {
	return r.core.ShowGroup(r.ctx, r.from, core.GroupName{Group: r.PathValue("group")})
}

func showGroup(r *request) error {
	group, err := r.group()
	if err != nil {
		return err
	}
	topicList, topicErr := r.list("lag", true)
	memberList, memberErr := r.listWithPrefix("member-", "clientId", false)
	if err := errors.Join(topicErr, memberErr); err != nil {
		return err
	}
	topics, err := r.core.ListLag(r.ctx, r.from, core.LagListing{Listing: topicList.Listing, Group: group.Name})
	if err != nil {
		return err
	}
	members, err := r.core.ListMembers(r.ctx, r.from, core.MemberListing{Listing: memberList.Listing, Group: group.Name})
	if err != nil {
		return err
	}
	topicList.Total, memberList.Total = topics.Total, members.Total
	return r.show("group.html", group.Name, map[string]any{
		"Group": group, "TopicList": topicList, "Topics": topics.Items, "MemberList": memberList, "Members": members.Items,
	})
}

func groupForm(name string, enabled, ordered, mayBroadcast bool, maxRetries int) *settingsForm {
	return newSettingsForm(name, "enabled", enabled, "ordered", ordered, "broadcast", mayBroadcast, "maxRetries", maxRetries)
}

func groupChange(name string, f *settingsForm) core.GroupChange {
	return core.GroupChange{Group: name, Enabled: f.flag("enabled"), Ordered: f.flag("ordered"), MayBroadcast: f.flag("broadcast"), MaxRetries: f.number("maxRetries")}
}

func newGroup(r *request) error {
	if !r.mayOnSome(acl.GroupType, acl.Create) {
		return r.refusal("create a consumer group")
	}
	g := catalog.NewGroup("")
	return r.show("group-settings.html", "Create a group", groupForm("", g.MayConsume, g.Ordered, g.MayBroadcast, g.MaxRetries))
}

func createGroup(r *request) error {
	f := r.postedSettings("")
	change := groupChange(r.text("name"), f)
	return r.save(f, "group-settings.html", groupURL(change.Group), "The group is created.", func() (core.Changed, error) {
		return r.core.CreateGroup(r.ctx, r.from, change)
	})
}

func showGroupSettings(r *request) error {
	g, err := r.group()
	if err != nil {
		return err
	} else if !g.MayEdit {
		return r.refusal("change the group " + g.Name)
	}
	return r.show("group-settings.html", "Settings of "+g.Name, groupForm(g.Name, g.Enabled, g.Ordered, g.MayBroadcast, g.MaxRetries))
}

func editGroup(r *request) error {
	f := r.postedSettings(r.PathValue("group"))
	change := groupChange(f.Name, f)
	return r.save(f, "group-settings.html", groupURL(f.Name), "The settings are saved.", func() (core.Changed, error) {
		return r.core.EditGroup(r.ctx, r.from, change)
	})
}

func deleteGroup(r *request) error {
	if name := r.PathValue("group"); r.confirmed() {
		changed, err := r.core.RemoveGroup(r.ctx, r.from, core.GroupName{Group: name})
		if err != nil {
			return err
		}
		return r.redirect("/groups", "The group "+name+" is deleted.\n"+changed.Warning)
	}
	g, err := r.group()
	if err != nil {
		return err
	} else if !g.MayRemove {
		return r.refusal("delete the group " + g.Name)
	}
	effects := []string{fmt.Sprintf("This deletes its settings, its retries, and its offsets in %s. It has not yet handled %s.", count(g.Topics, "topic"), count(g.Lag, "message"))}
	if g.Members > 0 {
		effects = append(effects, fmt.Sprintf("It has %s online. A running consumer may create the group again, and then skip or repeat messages.", count(g.Members, "member")))
	}
	if g.DeadLetters > 0 {
		effects = append(effects, fmt.Sprintf("The broker keeps its %s.", count(g.DeadLetters, "dead letter")))
	}
	return r.confirm(confirmation{
		Title: "Delete the group " + g.Name + "?", Effects: append(effects, "The topics keep their messages. The offsets can't be brought back."),
		Button: "Delete the group", Cancel: groupURL(g.Name),
	})
}
