package clustersim

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	st "github.com/silo/silo/internal/test/storetest"
)

// A patch replaces a text that occurs once in a file.
type patch struct{ file, old, new string }

// overlay writes the patched files, and returns the file that names them for go's -overlay.
func overlay(t *testing.T, patches []patch) string {
	dir, copies := t.TempDir(), map[string]string{}
	for _, p := range patches {
		path, err := filepath.Abs(p.file)
		st.Must(t, err)
		source, patched := copies[path]
		if !patched {
			source, copies[path] = path, filepath.Join(dir, fmt.Sprint(len(copies), ".go"))
		}
		text, err := os.ReadFile(source)
		st.Must(t, err)
		if n := strings.Count(string(text), p.old); n != 1 {
			t.Fatalf("%s has %q %d times, and not once; change the patch so that it does the same to the present code", p.file, p.old, n)
		}
		st.Must(t, os.WriteFile(copies[path], []byte(strings.Replace(string(text), p.old, p.new, 1)), 0o644))
	}
	list, err := json.Marshal(map[string]any{"Replace": copies})
	st.Must(t, err)
	path := filepath.Join(dir, "overlay.json")
	st.Must(t, os.WriteFile(path, list, 0o644))
	return path
}
