package internal

import (
	"bytes"
	"encoding/json"
	"errors"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

// listedPackage is what `go list` says of a package, without its tests.
type listedPackage struct {
	ImportPath string
	Dir        string
	Doc        string
	GoFiles    []string
	Imports    []string
	Deps       []string
}

var listPackages = sync.OnceValues(func() ([]byte, error) {
	list := exec.Command("go", "list", "-C", "..", "-json=ImportPath,Dir,Doc,GoFiles,Imports,Deps", "./...", "ramet/sdk/go")
	list.Stderr = os.Stderr
	return list.Output()
})

// loadPackages returns the module's packages and the Go SDK, by import path.
func loadPackages(t *testing.T) map[string]listedPackage {
	t.Helper()
	output, err := listPackages()
	if err != nil {
		t.Fatal(err)
	}
	packages := make(map[string]listedPackage)
	decoder := json.NewDecoder(bytes.NewReader(output))
	for decoder.More() {
		var pkg listedPackage
		if err := decoder.Decode(&pkg); err != nil {
			t.Fatal(err)
		}
		// The cache of test results sees only what this process reads. With this, it sees every change to a package.
		if _, err := os.ReadDir(pkg.Dir); err != nil {
			t.Fatal(err)
		}
		packages[pkg.ImportPath] = pkg
	}
	return packages
}

// countMethods returns the number of methods of each type in internal/. It counts those promoted from Ramet's own types too.
func countMethods(t *testing.T, packages map[string]listedPackage) map[string]int {
	t.Helper()
	checker := &declarationChecker{listed: packages, files: token.NewFileSet(), checked: make(map[string]*types.Package)}
	counts := make(map[string]int)
	for path := range packages {
		folder, isInternal := strings.CutPrefix(path, internalPrefix)
		if !isInternal {
			continue
		}
		pkg, err := checker.Import(path)
		if err != nil {
			t.Fatal(err)
		}
		for _, name := range pkg.Scope().Names() {
			if declared, isType := pkg.Scope().Lookup(name).(*types.TypeName); isType {
				counts[folder+"."+name] = methodsOf(declared)
			}
		}
	}
	return counts
}

// methodsOf counts the methods that the type's own package can call on it.
func methodsOf(declared *types.TypeName) int {
	typ := declared.Type()
	if !types.IsInterface(typ) {
		typ = types.NewPointer(typ)
	}
	count := 0
	for method := range types.NewMethodSet(typ).Methods() {
		if method.Obj().Exported() || method.Obj().Pkg() == declared.Pkg() {
			count++
		}
	}
	return count
}

// declarationChecker type-checks only the declarations, and only of Ramet's own packages, so that nothing has to be compiled.
type declarationChecker struct {
	listed  map[string]listedPackage
	files   *token.FileSet
	checked map[string]*types.Package
}

// Import implements types.Importer.
func (c *declarationChecker) Import(path string) (*types.Package, error) {
	if pkg, found := c.checked[path]; found {
		return pkg, nil
	}
	listed, isOurs := c.listed[path]
	if !isOurs {
		return nil, errors.ErrUnsupported
	}
	var files []*ast.File
	for _, name := range listed.GoFiles {
		file, err := parser.ParseFile(c.files, filepath.Join(listed.Dir, name), nil, parser.SkipObjectResolution)
		if err != nil {
			return nil, err
		}
		files = append(files, file)
	}
	// Each use of another module's package is an error, and the check goes on past it.
	config := types.Config{Importer: c, IgnoreFuncBodies: true, Error: func(error) {}}
	pkg, _ := config.Check(path, c.files, files, nil)
	c.checked[path] = pkg
	return pkg, nil
}
