// Package test holds the tests that concern the whole module. The folders below it
// hold the simulation and the tools that other packages' tests share.
package test

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const (
	module = "github.com/silo/silo"
	root   = "../.."
)

// A pattern names a package, or with /... also those below it. The module's packages
// go by their folders, and its root is ".".
func matches(pkg string, patterns ...string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		base, below := strings.CutSuffix(pattern, "/...")
		return pkg == base || below && strings.HasPrefix(pkg, base+"/")
	})
}

var (
	store  = []string{"internal/store/...", "."}
	server = []string{"internal/server/...", "broker"}
	cli    = []string{"internal/cli/...", "cmd/..."}
	// frontEnds is the folders of internal/server that know a wire format.
	frontEnds = []string{"internal/server/remoting/...", "internal/server/web/...", "internal/server/grpc/...", "internal/server/console/..."}
	// protocols is what a front end would speak its format with.
	protocols = []string{"net/http/...", "crypto/tls", "google.golang.org/...", "github.com/prometheus/..."}
)

// violation returns the rule that forbids a package to depend on another, directly or not.
func violation(pkg, dep string, standard bool) string {
	ours := dep == "." || matches(dep, "internal/...", "broker", "cmd/...")
	leaf := matches(pkg, "internal/...") && !matches(pkg, "internal/store/...", "internal/server/...", "internal/cli/...", "internal/test/...")
	frontEnd := func(pkg string) int {
		return slices.IndexFunc(frontEnds, func(pattern string) bool { return matches(pkg, pattern) })
	}
	switch {
	case leaf && matches(dep, slices.Concat(store, server, cli)...):
		return "a shared package knows no layer"
	case matches(pkg, store...) && matches(dep, slices.Concat(server, cli)...):
		return "the store knows no server and no command"
	case matches(pkg, store...) && !ours && !standard && !matches(dep, "golang.org/x/..."):
		return "the library compiles only the standard library and golang.org/x"
	case matches(pkg, "internal/store/...") && dep == ".":
		return "the public API wraps the engine, and not the other way round"
	case matches(pkg, server...) && matches(dep, cli...):
		return "the server knows no command"
	case matches(pkg, "internal/server/...") && frontEnd(pkg) < 0 && frontEnd(dep) >= 0:
		return "the core and the packages below it know no wire format"
	case frontEnd(pkg) >= 0 && frontEnd(dep) >= 0 && frontEnd(pkg) != frontEnd(dep):
		return "front ends don't know each other"
	case !matches(pkg, "internal/test/...") && matches(dep, "internal/test/...") && dep != "internal/test/hooks":
		return "only tests use the test tools, apart from the hooks"
	}
	return ""
}

type listed struct {
	ImportPath    string
	Standard      bool
	Imports, Deps []string
}

func folder(importPath string) string {
	if importPath == module {
		return "."
	}
	return strings.TrimPrefix(importPath, module+"/")
}

// packages returns the module's packages and all that they depend on, by import path.
func packages(t *testing.T) map[string]listed {
	// Reading the folders makes go test's cached result depend on their files.
	if err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && slices.Contains([]string{".git", "interop", "testdata"}, entry.Name()) {
			return fs.SkipDir
		}
		return err
	}); err != nil {
		t.Fatal(err)
	}
	list := exec.CommandContext(t.Context(), "go", "list", "-deps", "-json=ImportPath,Standard,Imports,Deps", "./...")
	list.Dir, list.Stderr = root, os.Stderr
	output, err := list.Output()
	if err != nil {
		t.Fatal(err)
	}
	all := map[string]listed{}
	for decoder := json.NewDecoder(bytes.NewReader(output)); ; {
		var pkg listed
		if err := decoder.Decode(&pkg); errors.Is(err, io.EOF) {
			return all
		} else if err != nil {
			t.Fatal(err)
		}
		all[pkg.ImportPath] = pkg
	}
}

func TestImportsPointOneWay(t *testing.T) {
	all := packages(t)
	if !slices.Contains(all[module+"/internal/server/core"].Deps, module+"/internal/store/engine") {
		t.Fatal("go list does not show that the core depends on the engine")
	}
	for path, listed := range all {
		if !matches(path, module+"/...") {
			continue
		}
		pkg := folder(path)
		for _, dep := range listed.Deps {
			if rule := violation(pkg, folder(dep), all[dep].Standard); rule != "" {
				t.Errorf("%s depends on %s, but %s", pkg, folder(dep), rule)
			}
		}
		// Only direct imports count here, since the library that reads broker.conf imports net/http.
		if matches(pkg, "internal/server/...") && !matches(pkg, frontEnds...) {
			for _, dep := range listed.Imports {
				if matches(dep, protocols...) {
					t.Errorf("%s imports %s, which belongs in a front end", pkg, dep)
				}
			}
		}
	}
}

func TestTheRulesForbidWhatTheyShould(t *testing.T) {
	for _, forbidden := range [][2]string{
		{"internal/store/engine", "internal/server/core"},
		{"internal/store/engine", "."},
		{".", "github.com/spf13/cobra"},
		{"internal/record", "internal/store/commitlog"},
		{"internal/server/core", "internal/server/remoting/wire"},
		{"internal/server/members", "internal/server/web"},
		{"internal/server/web", "internal/server/remoting"},
		{"broker", "internal/cli/display"},
		{"cmd/silo", "internal/test/simfs"},
	} {
		if violation(forbidden[0], forbidden[1], false) == "" {
			t.Errorf("%s may depend on %s", forbidden[0], forbidden[1])
		}
	}
}
