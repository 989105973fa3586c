package silo_test

import (
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/silo/silo"
	_ "github.com/silo/silo/broker" // so that TestAPI finds its dependencies built, and does not compile them a second time
	"github.com/silo/silo/internal/test/apirecord"
	st "github.com/silo/silo/internal/test/storetest"
)

// Users compare these types and use them as map keys, so a new field must keep them
// comparable.
var _ map[struct {
	silo.QueueRange
	silo.Receipt
}]bool

// No exported name, field or method of the two public packages may ever be removed or
// changed.
func TestAPI(t *testing.T) {
	var lines []string
	for _, dir := range []string{".", "./broker"} {
		pkg := compiled(t, dir)
		for _, name := range pkg.Scope().Names() {
			if object := pkg.Scope().Lookup(name); object.Exported() {
				lines = append(lines, apiLines(object)...)
			}
		}
	}
	for _, line := range lines {
		if strings.Contains(line, "/internal/") {
			t.Errorf("users can't name a type in: %s", line)
		}
	}
	st.Must(t, apirecord.Check("testdata/api.golden", lines))
}

// compiled returns a package's type information, as an importer sees it.
func compiled(t *testing.T, dir string) *types.Package {
	// This makes go test's cached result depend on the directory's files.
	st.Must(t, st.ErrorOf(os.ReadDir(dir)))
	list := exec.Command("go", "list", "-export", "-f", "{{.ImportPath}} {{.Export}}", dir)
	list.Stderr = t.Output()
	output, err := list.Output()
	st.Must(t, err)
	path, archive, _ := strings.Cut(strings.TrimSpace(string(output)), " ")
	pkg, err := importer.ForCompiler(token.NewFileSet(), "gc", func(string) (io.ReadCloser, error) { return os.Open(archive) }).Import(path)
	st.Must(t, err)
	return pkg
}

func apiLines(object types.Object) []string {
	name, typ := object.Pkg().Name()+"."+object.Name(), object.Type()
	switch object := object.(type) {
	case *types.Const:
		return []string{fmt.Sprintf("%s const %s = %s", name, apiType(typ), object.Val().ExactString())}
	case *types.Var:
		return []string{name + " var " + apiType(typ)}
	case *types.Func:
		return []string{name + " " + apiType(typ)}
	}

	lines := []string{name + " type " + apiType(typ.Underlying())}
	if fields, ok := typ.Underlying().(*types.Struct); ok {
		lines = append(apiFields(name, fields), name+" type struct")
	}
	ofValue := types.NewMethodSet(typ)
	for method := range types.NewMethodSet(types.NewPointer(typ)).Methods() {
		if m := method.Obj(); m.Exported() {
			kind := "method"
			if ofValue.Lookup(m.Pkg(), m.Name()) == nil {
				kind = "pointer method"
			}
			lines = append(lines, fmt.Sprintf("%s.%s %s %s", name, m.Name(), kind, apiType(m.Type())))
		}
	}
	return lines
}

func apiFields(owner string, fields *types.Struct) (lines []string) {
	for field := range fields.Fields() {
		kind := "field"
		if field.Embedded() {
			kind = "embedded"
		}
		if field.Exported() {
			lines = append(lines, fmt.Sprintf("%s.%s %s %s", owner, field.Name(), kind, apiType(field.Type())))
		} else if promoted, ok := field.Type().Underlying().(*types.Struct); ok && field.Embedded() {
			lines = append(lines, apiFields(owner, promoted)...)
		}
	}
	return lines
}

func apiType(typ types.Type) string {
	return types.TypeString(withoutParamNames(typ), func(pkg *types.Package) string {
		if strings.Contains(pkg.Path(), "/internal/") {
			return pkg.Path()
		}
		return pkg.Name()
	})
}

// withoutParamNames removes the names of a function's parameters and results, which are free
// to change.
func withoutParamNames(typ types.Type) types.Type {
	signature, ok := typ.(*types.Signature)
	if !ok || signature.TypeParams() != nil {
		return typ
	}
	strip := func(tuple *types.Tuple) *types.Tuple {
		var unnamed []*types.Var
		for v := range tuple.Variables() {
			unnamed = append(unnamed, types.NewParam(token.NoPos, nil, "", withoutParamNames(v.Type())))
		}
		return types.NewTuple(unnamed...)
	}
	return types.NewSignatureType(nil, nil, nil, strip(signature.Params()), strip(signature.Results()), signature.Variadic())
}
