package acl

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/store/checkpoint"
	"github.com/silo/silo/internal/vfs"
)

const (
	fileVersion = 1
	// maxUsersBytes keeps a list of all users, or of all policies, within one response.
	maxUsersBytes = 8 << 20
)

// userFile is the contents of [checkpoint.AccountsFile].
type userFile struct {
	Version int `json:"version"`
	// CRC is of Users without white space. A flipped bit in a Deny entry would otherwise grant a right.
	CRC   uint32          `json:"crc32"`
	Users json.RawMessage `json:"users"`
}

// table holds users by name. It is replaced, never changed.
type table map[string]*user

func tableOf(users []User) (table, error) {
	t := table{}
	for _, u := range users {
		checked, err := u.checked()
		if err == nil && t[u.Name] != nil {
			err = errors.New("it is listed twice")
		}
		if err != nil {
			return nil, fault.Invalid("the user %.80q: %v", u.Name, err)
		}
		t[u.Name] = checked
	}
	return t, nil
}

func (t table) sorted() []User {
	users := []User{}
	for _, name := range slices.Sorted(maps.Keys(t)) {
		users = append(users, t[name].User)
	}
	return users
}

// firstSuper returns the enabled super user whose name sorts first, or nil.
func (t table) firstSuper() (first *user) {
	for _, u := range t {
		if u.isActiveSuper() && (first == nil || u.Name < first.Name) {
			first = u
		}
	}
	return first
}

func (t table) save(dir checkpoint.Dir) error {
	users, err := json.Marshal(t.sorted())
	if err != nil {
		return err
	}
	data, err := json.Marshal(userFile{fileVersion, crc32.ChecksumIEEE(users), users})
	if err != nil {
		return err
	} else if len(data) >= maxUsersBytes {
		return fault.Invalid("the users and their policies would take over %d MiB; delete some, or use prefixes", maxUsersBytes>>20)
	}
	if err := vfs.MkdirSynced(dir.FS, dir.Join(checkpoint.SiloDir)); err != nil {
		return err
	}
	return vfs.ReplacePrivate(dir.FS, dir.Join(checkpoint.AccountsFile), append(data, '\n'))
}

// loadTable returns no users if there is no file.
func loadTable(dir checkpoint.Dir) (table, error) {
	path := dir.Join(checkpoint.AccountsFile)
	data, err := vfs.ReadFile(dir.FS, path, maxUsersBytes)
	if err != nil {
		return table{}, vfs.IgnoreMissing(err)
	}
	// The decoder's errors are left out, since they quote the file.
	var file userFile
	var compact bytes.Buffer
	var users []User
	switch err := json.Unmarshal(data, &file); {
	case err == nil && file.Version > fileVersion:
		return nil, fault.New(fault.ErrUnsupported, "%s has format version %d, and this Silo knows version %d; use the newer Silo that wrote it", path, file.Version, fileVersion)
	case err != nil || json.Compact(&compact, file.Users) != nil || crc32.ChecksumIEEE(compact.Bytes()) != file.CRC || json.Unmarshal(file.Users, &users) != nil:
		return nil, fault.Invalid("%s is damaged, or was edited; restore it from a backup or a replica, or move it away to start again from initAuthenticationUser", path)
	}
	t, err := tableOf(users)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return t, nil
}

// Import writes the users of another broker to a store's directory, in place of any that it has.
func Import(dir checkpoint.Dir, users []User) error {
	t, err := copiedTable(users)
	if err != nil {
		return err
	}
	return t.save(dir)
}

// copiedTable is tableOf for another broker's users, among which somebody must be able to manage the rest.
func copiedTable(users []User) (table, error) {
	t, err := tableOf(users)
	if err == nil && t.firstSuper() == nil {
		return nil, fault.Invalid("none of the broker's users is an enabled super user; create one there first")
	}
	return t, err
}

// CheckImported returns an error if a directory has RocketMQ's users, and they have not been imported.
func CheckImported(dir checkpoint.Dir) error {
	for _, path := range []string{checkpoint.RocksUsersDir, checkpoint.RocksACLsDir} {
		if found, err := dir.HasUnimported(path); err != nil {
			return err
		} else if found {
			return fault.New(fault.ErrUnsupported, "%s has users and policies of ACL 2.0 in RocksDB (see %s), which Silo can't read; %s", dir.Path, path, dir.ImportAdvice())
		}
	}
	return nil
}
