package filter

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
)

func TestTags(t *testing.T) {
	for expression, want := range map[string][]string{
		"": nil, " * ": nil, "a": {"a"}, " 已付||a b || ": {"a b", "已付"}, "a|b": {"a|b"}, "a||*||a": {"*", "a"},
		strings.Repeat("a||", maxTags): {"a"},
	} {
		for _, kind := range []string{"", Tag} {
			f, err := Compile(kind, expression)
			if err != nil || !slices.Equal(f.Tags(), want) || (f == nil) != (want == nil) || f.Match() != nil {
				t.Errorf("%.20q: got %q, %v; want %q", expression, f.Tags(), err, want)
			}
		}
	}
	for _, expression := range []string{"||", strings.Repeat("a||", maxTags+1)} {
		if _, err := Compile(Tag, expression); !errors.Is(err, ErrBad) {
			t.Errorf("%.20q: %v", expression, err)
		}
	}
}

func TestAnUnknownKindIsRefused(t *testing.T) {
	if _, err := Compile("REGEX", "*"); !errors.Is(err, ErrBad) || !strings.Contains(err.Error(), "REGEX") {
		t.Errorf("got %v", err)
	}
}

func TestAnExpressionIsCompiledOnceForEachKind(t *testing.T) {
	const expression = "a = 1"
	byTag, _ := Compile(Tag, expression)
	bySQL, _ := Compile(SQL92, expression)
	if byTag.Tags() == nil || bySQL.Tags() != nil || bySQL.Match() == nil {
		t.Fatalf("got %+v and %+v", byTag, bySQL)
	}
	if allocations := testing.AllocsPerRun(100, func() {
		if again, _ := Compile(SQL92, expression); again != bySQL {
			t.Error("the expression was compiled again")
		}
	}); allocations > 0 {
		t.Errorf("a hit takes %v allocations", allocations)
	}
}

func TestTheCacheIsBounded(t *testing.T) {
	var c cache
	var compiling sync.WaitGroup
	padding := strings.Repeat(" ", 32<<10)
	for range 4 {
		compiling.Go(func() {
			for i := range 2 * cacheBytes / len(padding) {
				if _, err := c.get(fmt.Sprint("tag", i, padding), compileTags); err != nil {
					t.Error(err)
				}
			}
		})
	}
	compiling.Wait()
	if _, err := c.get(strings.Repeat("x", cacheBytes), compileTags); err != nil {
		t.Error(err)
	}
	held := 0
	for _, e := range c.entries {
		held += e.bytes
	}
	if held != c.bytes || held > cacheBytes || held < cacheBytes/2 {
		t.Errorf("the cache holds %d bytes, and has counted %d", held, c.bytes)
	}
}
