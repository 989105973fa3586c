package acl

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/vfs"
)

// Where RocketMQ keeps accounts in its conf directory.
const (
	mainFile = "plain_acl.yml"
	folder   = "acl"
)

const (
	maxFolderEntries = 1000
	maxFolderDepth   = 8 // links can form a loop
)

// A file is one of the files that a List is made from.
type file struct {
	path string
	good *Plain      // its last valid contents, or nil
	info os.FileInfo // from when good was read
	err  error       // from the last attempt to read it
}

// load reads one file, or a directory's plain_acl.yml and the YAML files below its
// acl/. An unreadable file in acl/ admits nobody, and is reported in the warnings.
//
// last is the previous list, or nil at the start. load returns last itself if no file
// has changed. A file that has become unreadable keeps its accounts from last, so that
// one mistake neither locks them out nor blocks changes to the other files.
func load(path string, last *Plain) (*Plain, error) {
	starting := last == nil
	if starting {
		last = new(Plain)
	}
	paths, warnings := last.locate(path)
	list := &Plain{accounts: map[string]*Account{}, warnings: warnings}
	for _, path := range paths {
		list.files = append(list.files, last.reread(path))
	}
	first := list.files[0]
	isMain := first.path == path || first.path == filepath.Join(path, mainFile)
	if first.err != nil && isMain && (starting || len(paths) == 1) {
		return nil, first.err
	}
	list.merge()
	if len(list.accounts)+len(list.trusted) == 0 {
		for _, f := range list.files {
			if f.err != nil {
				return nil, f.err
			}
		}
		return nil, fault.Invalid("%s: it admits nobody; list accounts, or globalWhiteRemoteAddresses", first.path)
	}
	if list.sameAs(last) {
		return last, nil
	}
	return list, nil
}

// HasFiles reports whether a directory has files that a Reloader would read.
func HasFiles(dir string) bool {
	paths, _ := new(Plain).locate(dir)
	_, err := os.Stat(paths[0])
	return err == nil
}

// Unread returns the files of an acl/ beside path, if path is one file. They are
// not read, because a user who names one file must not get accounts from other files.
func Unread(path string) []string {
	var w walk
	if !isDir(path) {
		w.visit(filepath.Join(filepath.Dir(path), folder), 0)
	}
	return w.paths
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// locate returns at least one file to read. Earlier files take precedence.
func (l *Plain) locate(path string) (paths []string, warnings []error) {
	if !isDir(path) {
		return []string{path}, nil
	}
	w := walk{known: l.files}
	w.visit(filepath.Join(path, folder), 0)
	main := filepath.Join(path, mainFile)
	if _, err := os.Stat(main); vfs.Missing(err) && len(w.paths) > 0 {
		return w.paths, w.warnings
	}
	return append([]string{main}, w.paths...), w.warnings
}

// walk finds YAML files in the order of their names. It follows links, and skips
// hidden names, which are editors' copies, or the versions of a Kubernetes volume.
type walk struct {
	known    []file // used if a listing fails, for example when file descriptors run out
	paths    []string
	warnings []error
	entries  int
}

func (w *walk) visit(dir string, depth int) {
	entries, err := os.ReadDir(dir)
	w.entries += len(entries)
	if w.entries > maxFolderEntries || depth > maxFolderDepth {
		err = fmt.Errorf("%s/ may have %d entries, %d levels deep", folder, maxFolderEntries, maxFolderDepth)
	}
	if vfs.Missing(err) {
		return
	} else if err != nil {
		w.warnings = append(w.warnings, fmt.Errorf("can't look for accounts in %s: %w", dir, err))
		for _, f := range w.known {
			if strings.HasPrefix(f.path, dir+string(filepath.Separator)) {
				w.paths = append(w.paths, f.path)
			}
		}
		return
	}
	for _, entry := range entries {
		switch path := filepath.Join(dir, entry.Name()); {
		case strings.HasPrefix(entry.Name(), "."):
		case isDir(path):
			w.visit(path, depth+1)
		case filepath.Ext(path) == ".yml" || filepath.Ext(path) == ".yaml":
			w.paths = append(w.paths, path)
		}
	}
}

// reread reads a file, unless it is unchanged since the list read it.
func (l *Plain) reread(path string) file {
	f := file{path: path}
	if i := slices.IndexFunc(l.files, func(known file) bool { return known.path == path }); i >= 0 {
		f.good, f.info = l.files[i].good, l.files[i].info
	}
	info, err := os.Stat(path)
	if err != nil {
		f.err = fmt.Errorf("can't read the access control list: %w", err)
	} else if f.info == nil || !os.SameFile(f.info, info) || !f.info.ModTime().Equal(info.ModTime()) || f.info.Size() != info.Size() {
		var read *Plain
		if read, f.err = readFile(path); f.err == nil {
			f.good, f.info = read, info
		}
	}
	return f
}

// merge fills the list from its files.
func (l *Plain) merge() {
	owners := map[string]string{}
	for _, f := range l.files {
		if f.good == nil {
			l.warnings = append(l.warnings, fmt.Errorf("%w; no account of that file is admitted", f.err))
			continue
		} else if f.err != nil {
			l.warnings = append(l.warnings, fmt.Errorf("%w; the last good version of that file stays in effect", f.err))
		}
		l.trusted = append(l.trusted, f.good.trusted...)
		for _, key := range slices.Sorted(maps.Keys(f.good.accounts)) {
			if owner, taken := owners[key]; taken {
				l.warnings = append(l.warnings, fmt.Errorf("%s: line %d: the account is ignored, since %s has the same accessKey; keep one",
					f.path, f.good.accounts[key].line, owner))
				continue
			}
			l.accounts[key], owners[key] = f.good.accounts[key], f.path
		}
	}
}

func (l *Plain) sameAs(other *Plain) bool {
	return slices.EqualFunc(l.files, other.files, func(a, b file) bool { return a.good == b.good }) &&
		slices.EqualFunc(l.warnings, other.warnings, func(a, b error) bool { return a.Error() == b.Error() })
}
