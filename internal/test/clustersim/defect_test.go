package clustersim

import (
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	st "github.com/silo/silo/internal/test/storetest"
)

var runDefects = flag.Bool("defects", false, "put RocketMQ's defects into copies of the sources, and require the quick run to fail; this compiles Silo again for each")

// A patch replaces a text that occurs once in a file of internal/store.
type patch struct{ file, old, new string }

var defects = map[string][]patch{
	"a replica leaves the set when its connection closes": {
		{"replication/insync.go", "\tm.link = nil\n", "\tm.link = nil\n\ts.stopCounting(m)\n"},
		{"replication/insync.go", "&member{id: l.id,", "&member{id: l.id, counts: slices.Contains(s.agreed.Members, l.id),"},
	},
	"the epoch after an empty one is not recorded": {
		{"epoch/epoch.go", "With(next Epoch) List {", "With(next Epoch) List {\nif len(l) > 0 && next.Start <= l.Last().Start {\nreturn l\n}\n"},
		// RocketMQ has neither of Silo's further guards: the marker, and the comparison of the last record.
		{"engine/control.go", "\tbatch := writer.NewBatch()\n", "\tif true {\nreturn nil\n}\nbatch := writer.NewBatch()\n"},
		{"replication/follower.go", "\tf.received, f.done = tip.Last, tip.Last\n", "\tif true {\nreturn nil\n}\n"},
	},
}

// harm matches the failures that show a lost message or diverged logs, and not merely a cluster that is stuck.
var harm = regexp.MustCompile(`seed \d+ .*(two messages have one offset|a message is lost|the logs have diverged).*`)

// overlay writes the patched files, and returns the file that names them for go's -overlay.
func overlay(t *testing.T, patches []patch) string {
	dir, copies := t.TempDir(), map[string]string{}
	for _, p := range patches {
		path, err := filepath.Abs(filepath.Join("../../store", p.file))
		st.Must(t, err)
		source, patched := copies[path]
		if !patched {
			source, copies[path] = path, filepath.Join(dir, strings.ReplaceAll(p.file, "/", "-"))
		}
		text, err := os.ReadFile(source)
		st.Must(t, err)
		if n := strings.Count(string(text), p.old); n != 1 {
			t.Fatalf("%s has %q %d times, and not once; change the patch so that it puts the same defect into the present code", p.file, p.old, n)
		}
		st.Must(t, os.WriteFile(copies[path], []byte(strings.Replace(string(text), p.old, p.new, 1)), 0o644))
	}
	list, err := json.Marshal(map[string]any{"Replace": copies})
	st.Must(t, err)
	path := filepath.Join(dir, "overlay.json")
	st.Must(t, os.WriteFile(path, list, 0o644))
	return path
}

// Without -defects, this checks only that the patches still apply.
func TestRocketMQsDefectsAreCaught(t *testing.T) {
	for name, patches := range defects {
		t.Run(name, func(t *testing.T) {
			path := overlay(t, patches)
			if !*runDefects {
				return
			}
			output, err := exec.CommandContext(t.Context(), "go", "test", "-overlay", path, "-vet=off", "-count=1", "-run", "TestFailovers$", ".").CombinedOutput()
			found := harm.FindAllString(string(output), -1)
			if err == nil || len(found) == 0 {
				t.Fatalf("the quick run shows no harm from the defect:\n%s", output)
			}
			t.Log(strings.Join(found, "\n"))
		})
	}
}
