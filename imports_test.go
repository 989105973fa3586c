package silo_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// The module requires more, for the command and the broker. A program that
// imports the library compiles none of that.
func TestLibraryImportsOnlyTheStandardLibraryAndX(t *testing.T) {
	const module = "github.com/silo/silo"
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "-f", "{{if not .Standard}}{{.ImportPath}}{{end}}", module).Output()
	must(t, err)
	imported := strings.Fields(string(out))
	if !slices.Contains(imported, module+"/internal/record") {
		t.Fatalf("go list names only %q", imported)
	}
	for _, path := range imported {
		if path != module && !strings.HasPrefix(path, module+"/internal/") && !strings.HasPrefix(path, "golang.org/x/") {
			t.Errorf("the library imports %s; `go mod why %[1]s` shows by which way", path)
		}
	}
}
