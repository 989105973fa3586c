package core

import (
	"github.com/silo/silo/internal/jsonfile"
	"github.com/silo/silo/internal/store/checkpoint"
)

// RequestModes returns config/messageRequestMode.json, which says which groups RocketMQ serves
// by POP. Silo does not use the file, but a RocketMQ replica replaces its own with this.
func (a Admin) RequestModes() ([]byte, error) {
	dir := a.core.store.Dir()
	document, _, err := jsonfile.Load(dir.FS, dir.Join(checkpoint.ConfigDir, "messageRequestMode.json"))
	if err != nil {
		return nil, err
	}
	document.Child("messageRequestModeMap")
	return document.Compact(), nil
}
