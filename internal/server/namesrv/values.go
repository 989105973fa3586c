package namesrv

import (
	"sync"
	"sync/atomic"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/jsonfile"
	"github.com/silo/silo/internal/store/checkpoint"
)

const (
	valuesFile     = "kvConfig.json"
	valuesMember   = "configTable"
	maxValuesBytes = 4 << 20
)

// Values is the name server's table of keys and values, where mqadmin records which
// topics are ordered. It is safe for concurrent use.
type Values struct {
	dir      checkpoint.Dir
	mu       sync.Mutex
	document *jsonfile.Object
	saver    jsonfile.Saver
	switches atomic.Pointer[map[string]bool]
}

// OpenValues reads the table from a store's directory.
func OpenValues(dir checkpoint.Dir) (*Values, error) {
	document, _, err := jsonfile.Load(dir.FS, dir.Join(checkpoint.ConfigDir, valuesFile))
	if err != nil {
		return nil, err
	}
	v := &Values{dir: dir, document: document}
	v.readSwitches()
	return v, nil
}

// Get returns a key's value, and whether it has one.
func (v *Values) Get(namespace, key string) (string, bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.document.Object(valuesMember).Object(namespace).String(key)
}

// Namespace returns a copy of a namespace's keys and values, or nil if it has never had any.
func (v *Values) Namespace(namespace string) *jsonfile.Object {
	v.mu.Lock()
	defer v.mu.Unlock()
	if table := v.document.Object(valuesMember).Object(namespace); table != nil {
		return table.Clone()
	}
	return nil
}

// Set durably sets a key, or deletes it if the value is "".
func (v *Values) Set(namespace, key, value string) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	next := v.document.Clone()
	if value != "" {
		next.Child(valuesMember).Child(namespace).Set(key, value)
	} else {
		next.Object(valuesMember).Object(namespace).Delete(key)
	}
	return v.replace(next)
}

// replace saves a document, and puts it into effect. The caller holds mu.
func (v *Values) replace(next *jsonfile.Object) error {
	data := next.Bytes()
	if len(data) > maxValuesBytes {
		return fault.Invalid("the keys and values would take over %d bytes; delete some", maxValuesBytes)
	}
	err := v.saver.Save(v.dir.FS, v.dir.Join(checkpoint.ConfigDir, valuesFile), data)
	if err == nil {
		v.document = next
	}
	return err
}
