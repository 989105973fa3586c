package console

import (
	"errors"
	"fmt"
	"math"
	"net/url"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/server/acl"
	"github.com/silo/silo/internal/server/core"
)

// settingsForm is the form for the settings of a topic or a group. It sends back the values
// that it started with, so that only the user's own changes are made, and nobody else's are undone.
type settingsForm struct {
	Name        string // "" for a new one
	Values, Was url.Values
	Problem     string

	changes int
	err     error // of the fields read so far
}

const wasPrefix = "was-"

// newSettingsForm takes pairs of a field's name and its value. A checkbox has a bool.
func newSettingsForm(name string, pairs ...any) *settingsForm {
	f := &settingsForm{Name: name, Values: url.Values{}, Was: url.Values{}}
	for field, value := range namedArguments(pairs...) {
		if value == false {
			value = ""
		}
		f.Values.Set(field, fmt.Sprint(value))
		f.Was.Set(wasPrefix+field, fmt.Sprint(value))
	}
	return f
}

// postedSettings returns the form as it has come back.
func (r *request) postedSettings(name string) *settingsForm {
	return &settingsForm{Name: name, Values: r.PostForm, Was: url.Values{}}
}

// text returns nil for a field that the user has left alone, as do flag and number.
func (f *settingsForm) text(field string) *string {
	value, was := f.Values.Get(field), f.Values.Get(wasPrefix+field)
	f.Was.Set(wasPrefix+field, was)
	if value == was {
		return nil
	}
	f.changes++
	return &value
}

func (f *settingsForm) flag(field string) *bool {
	if value := f.text(field); value != nil {
		return new(*value != "")
	}
	return nil
}

func (f *settingsForm) number(field string) *int {
	value := f.text(field)
	if value == nil {
		return nil
	}
	n, err := parseNumber(field, *value)
	if err == nil && n > math.MaxInt32 {
		err = fault.Invalid("the field %s is %d, which is too large", field, n)
	}
	f.err = errors.Join(f.err, err)
	return new(int(n))
}

// save makes a change unless the form has a bad field, and then goes to target, or shows the form again.
func (r *request) save(f *settingsForm, page, target, notice string, change func() (core.Changed, error)) error {
	if f.Name != "" && f.changes == 0 {
		return r.redirect(target, "Nothing was changed.")
	}
	changed, err := core.Changed{}, f.err
	if err == nil {
		changed, err = change()
	}
	if err != nil {
		f.Problem = sentence(err)
		return r.showFailed(err, page, "Not saved", f)
	}
	return r.redirect(target, notice+"\n"+changed.Warning)
}

// refusal is the error for the page of an action that the core says would be refused.
func (r *request) refusal(action string) error {
	if r.core.IsReplica() {
		return fault.New(core.ErrNotMaster, "the broker is a replica; %s at its master", action)
	}
	return fault.New(core.ErrDenied, "this account may not %s", action)
}

// mayOnSome reports whether it is worth offering an action before its topic or group is chosen.
func (r *request) mayOnSome(kind acl.Type, a acl.Action) bool {
	return !r.core.IsReplica() && r.from.Account.MayOnSome(kind, a)
}
