package backup

import (
	"context"
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/jsonfile"
	"github.com/silo/silo/internal/store/checkpoint"
	"github.com/silo/silo/internal/store/journal"
	"github.com/silo/silo/internal/store/recovery"
	"github.com/silo/silo/internal/store/segment"
	"github.com/silo/silo/internal/store/timerlog"
	"github.com/silo/silo/internal/vfs"
)

const maxFileBytes = 512 << 20

// A bundle has the files of config/, and these. A broker's identity and epochs are not among them: a controller
// would elect the older log under that id, and a new one would take the epochs for those of its own group.
var otherFiles = []string{checkpoint.AccountsFile, checkpoint.SettingsFile}

func isCopied(name string) bool {
	return path.Dir(name) == checkpoint.ConfigDir && name == configPath(path.Base(name)) || slices.Contains(otherFiles, name)
}

func configPath(name string) string { return checkpoint.ConfigDir + "/" + name }

// gather reads what lies beside a store's log, which is known to have reached an offset. If a
// table of the broker is broken, gather returns the rest of the bundle with a *fault.Corruption.
func gather(ctx context.Context, dir checkpoint.Dir, source *recovery.Reader, known int64) (*bundle, error) {
	// The queues are read first, so that topics.json has every topic that they have.
	outline, err := source.Outline(ctx, known)
	if err != nil {
		return nil, err
	}
	b := &bundle{state: outline.State, files: map[string][]byte{}, facts: facts{
		BySilo: outline.BySilo, Crashed: outline.Crashed, LogTime: outline.Times.Log, QueuesTime: outline.Times.Queues, Skipped: outline.Databases,
	}}
	timerFiles, _, err := segment.List(dir.FS, dir.Join(timerlog.LogDir))
	if err != nil {
		return nil, err
	} else if len(timerFiles) > 0 {
		b.TimerLogBytes = timerFiles[0].Length
	}

	entries, err := vfs.List(dir.FS, dir.Join(checkpoint.ConfigDir))
	if err != nil {
		return nil, err
	}
	tables, plain := jsonfile.Names(), slices.Clone(otherFiles)
	for _, entry := range entries {
		if !entry.IsDir && !slices.Contains(tables, entry.Name) && !strings.HasSuffix(entry.Name, ".bak") && !strings.HasSuffix(entry.Name, ".tmp") {
			plain = append(plain, configPath(entry.Name))
		}
	}
	for _, name := range plain {
		if data, err := vfs.ReadFile(dir.FS, dir.Join(name), maxFileBytes); err == nil {
			b.files[name] = data
		} else if !vfs.Missing(err) {
			return nil, err
		}
	}
	var broken error
	for _, name := range tables {
		err := b.gatherTable(dir, name)
		if _, ok := errors.AsType[*fault.Corruption](err); ok {
			broken = err
		} else if err != nil {
			return nil, err
		}
	}
	return b, broken
}

// sources lists the files that the bundle was made from, and whose loss would make the next one worse.
func (b *bundle) sources() []string {
	paths := []string{checkpoint.AccountsFile, checkpoint.SettingsFile}
	for _, name := range jsonfile.Names() {
		paths = append(paths, configPath(name))
	}
	paths = slices.DeleteFunc(paths, func(name string) bool { return b.files[name] == nil })
	if len(b.state.Delays) > 0 { // only a state file gives them
		paths = append(paths, checkpoint.StateFile)
	}
	if b.BySilo || len(b.state.Queues) > 0 {
		paths = append(paths, checkpoint.QueueDir)
	}
	return paths
}

// gatherTable reads one of the broker's JSON files as a recovery would leave it.
func (b *bundle) gatherTable(dir checkpoint.Dir, name string) (err error) {
	// A broker saves the file and then removes its journal, so the journal must be read first.
	var changes *journal.Contents
	if name == journal.TopicsFile || name == journal.GroupsFile {
		if changes, err = journal.Read(dir, name); err != nil {
			return err
		}
	}
	document, from, err := jsonfile.Load(dir.FS, dir.Join(checkpoint.ConfigDir, name))
	if err != nil || from == jsonfile.Absent && changes == nil {
		return err
	}
	if changes != nil {
		changes.Replay(document)
	}
	b.files[configPath(name)] = document.Bytes()
	return nil
}
