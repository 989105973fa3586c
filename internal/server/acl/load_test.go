package acl

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// write gives each file below dir one account with the key that is its text, or
// else that text. It replaces by renaming, as an operator should.
func write(t *testing.T, dir string, files map[string]string) {
	t.Helper()
	for name, text := range files {
		if text != "" && !strings.Contains(text, ":") {
			text = fmt.Sprintf("accounts: [{accessKey: %s, secretKey: %q}]", text, name)
		}
		path := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path+".new", []byte(text), 0o600), os.Rename(path+".new", path)); err != nil {
			t.Fatal(err)
		}
	}
}

func expect(t *testing.T, list *Plain, err error, keys, warning string) {
	t.Helper()
	got := ""
	if err == nil {
		got, err = strings.Join(slices.Sorted(maps.Keys(list.accounts)), " "), errors.Join(list.warnings...)
	}
	if got != keys || (err == nil) != (warning == "") || err != nil && !strings.Contains(err.Error(), warning) {
		t.Fatalf("got the keys %q and %v, want %q and %q", got, err, keys, warning)
	}
}

const broken = "accounts: ["

func TestADirectoryOfFiles(t *testing.T) {
	for name, c := range map[string]struct {
		files         map[string]string
		keys, problem string
	}{
		"all YAML files":       {map[string]string{mainFile: "a", "acl/b.yml": "b", "acl/team/c.yaml": "c"}, "a b c", ""},
		"no others":            {map[string]string{mainFile: "a", "tools.yml": "b", "acl/c.yml.bak": "c", "acl/..data/d.yml": "d"}, "a", ""},
		"no plain_acl.yml":     {map[string]string{"acl/plain_acl.yml": "a"}, "a", ""},
		"an empty one":         {map[string]string{mainFile: "", "acl/a.yml": "a"}, "a", ""},
		"a broken one":         {map[string]string{mainFile: broken, "acl/a.yml": "a"}, "", "plain_acl.yml: at or near line 1"},
		"another is broken":    {map[string]string{mainFile: "a", "acl/b.yml": broken}, "a", "no account of that file is admitted"},
		"only a broken one":    {map[string]string{"acl/b.yml": broken}, "", "b.yml: at or near line 1"},
		"one key in two files": {map[string]string{mainFile: "a", "acl/b.yml": "a"}, "a", "b.yml: line 1: the account is ignored"},
		"nobody":               {map[string]string{mainFile: ""}, "", "admits nobody"},
		"nothing":              {nil, "", "plain_acl.yml: no such file"},
		"too deep":             {map[string]string{mainFile: "a", "acl/1/2/3/4/5/6/7/8/9/b.yml": "b"}, "a", "8 levels deep"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			write(t, dir, c.files)
			list, err := load(dir, nil)
			expect(t, list, err, c.keys, c.problem)
			if c.keys != "" && c.files[mainFile] == "a" && list.Account("a").secret != mainFile {
				t.Errorf("the account is that of %s", list.Account("a").secret)
			}
		})
	}
}

func TestOneFileIsReadWithoutItsNeighbours(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, map[string]string{mainFile: "a", "acl/b.yml": "b"})
	list, err := load(filepath.Join(dir, mainFile), nil)
	expect(t, list, err, "a", "")
	if got := Unread(filepath.Join(dir, mainFile)); !slices.Equal(got, []string{filepath.Join(dir, "acl/b.yml")}) || Unread(dir) != nil {
		t.Errorf("got %q and %q", got, Unread(dir))
	}
}

func TestEachFileIsReadAgainOnItsOwn(t *testing.T) {
	dir := t.TempDir()
	var list *Plain
	change := func(files map[string]string, keys, warning string) {
		t.Helper()
		write(t, dir, files)
		next, err := load(dir, list)
		expect(t, next, err, keys, warning)
		if again, err := load(dir, next); again != next {
			t.Fatalf("a new list without a change (%v)", err)
		}
		list = next
	}
	change(map[string]string{mainFile: "a"}, "a", "")
	change(map[string]string{"acl/team.yml": "b"}, "a b", "")
	change(map[string]string{"acl/team.yml": broken, mainFile: "c"}, "b c", "the last good version of that file stays in effect")
	change(map[string]string{"acl/team.yml": "d", mainFile: broken}, "c d", "the last good version of that file stays in effect")

	crowd := map[string]string{mainFile: "c"}
	for i := range maxFolderEntries {
		crowd[fmt.Sprint("acl/", i)] = ""
	}
	change(crowd, "c d", "can't look for accounts")
	if err := os.RemoveAll(filepath.Join(dir, folder)); err != nil {
		t.Fatal(err)
	}
	change(nil, "c", "")
}

func TestUnreadableTextIsRefusedWithItsCause(t *testing.T) {
	const account = "accounts:\n- accessKey: a\n  secretKey: b\n"
	for text, want := range map[string]string{
		"#\x00\n\x00":                          "UTF-16 without a byte-order mark",
		"\xff\xfe\x00\x00#\x00\x00\x00":        "UTF-32",
		account + "  ad\u200bmin: true":        "line 4: the key or its indentation has a character that is invisible",
		account + "\u00a0\u00a0admin: true":    "line 4: the key or its indentation",
		account + "  admin: true\u00a0":        "line 4: admin: the value has a character that is invisible",
		account + "\ufeffaccounts:":            "line 4: the key or its indentation",
		"accounts:\n\t- accessKey: a\n":        "no tabs",
		account + "\x1a":                       "invisible",
		account + "  \xb6\xa9: true":           "line 4: the key or its indentation",
		"\xff\xfea\x00\x00\xd8:\x00 \x00b\x00": "line 1: the key or its indentation",
	} {
		if _, err := parse([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}
