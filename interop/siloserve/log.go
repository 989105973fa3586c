package siloserve

import (
	"os"
	"path/filepath"
	"testing"
)

// LogOnFailure returns a file, whose end is shown if the test fails.
func LogOnFailure(t *testing.T, whose string) *os.File {
	t.Helper()
	file, err := os.Create(filepath.Join(t.TempDir(), "log"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = file.Close()
		if log, _ := os.ReadFile(file.Name()); t.Failed() && len(log) > 0 {
			t.Logf("the log of %s:\n%s", whose, log[max(0, len(log)-4<<10):])
		}
	})
	return file
}
