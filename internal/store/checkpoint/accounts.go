package checkpoint

import (
	"fmt"
	"strings"

	"github.com/silo/silo/internal/vfs"
)

// Where the users and policies of ACL 2.0 are: Silo's file, and RocketMQ's two databases.
const (
	AccountsFile  = "silo/accounts.json"
	RocksUsersDir = "config/users"
	RocksACLsDir  = "config/acls"
)

// HasUnimported reports whether one of RocketMQ's two databases is there, and Silo's file is not.
func (d Dir) HasUnimported(database string) (bool, error) {
	entries, err := vfs.List(d.FS, d.Join(database))
	if err != nil || len(entries) == 0 {
		return false, err
	}
	imported, err := vfs.Exists(d.FS, d.Join(AccountsFile))
	return !imported, err
}

// ImportAdvice says how the users get from those databases into Silo's file.
func (d Dir) ImportAdvice() string {
	path := d.Path
	if strings.ContainsAny(path, " \t'\"$&;()*?") {
		path = "'" + strings.ReplaceAll(path, "'", `'\''`) + "'"
	}
	return fmt.Sprintf("while RocketMQ runs on the directory, import them as a super user with `silo admin user import %s --broker HOST:PORT --credentials FILE`", path)
}
