package internal

import (
	"path"
	"slices"
	"strings"
	"testing"
)

// layers lists the packages of internal/ from the top down. A name stands for a package, and for all packages in its folder
// that no other name covers. A package may import those of its own name, and those of later lines.
//
// The model, package sandbox, is in the middle. What is above the model acts on sandboxes, or implements one of the model's
// interfaces. What is below the model knows nothing of sandboxes' records. A folder such as storage has packages of both kinds.
var layers = [][]string{
	// The programs, which connect everything.
	{"app"},
	// The fakes run the life cycle on a real database, alone or in a fleet.
	{"sandbox/sandboxtest"},
	// The front ends, which only translate.
	{"api"},
	// A backup copies the database and all other stores, and a report of the disk measures them.
	{"storage/backup", "storage/diskusage"},
	// The database implements the stores that all later layers declare.
	{"database"},
	// A fleet's membership, its transport, and the edge in front of regions.
	{"fleet"},
	// The two implementations of engine.Cluster, which wrap one machine's sandboxes from above.
	{"fleet/coordinator", "fleet/standalone"},

	// The engine assembles the packages that act on sandboxes.
	{"sandbox/engine"},
	{"sandbox/compare", "sandbox/branch"},
	{"sandbox/session", "sandbox/settings", "sandbox/snapshots", "sandbox/group", "sandbox/monitor", "sandbox/autosave"},
	{"sandbox/lifecycle"},
	{"sandbox/history"},
	{"sandbox/instance", "sandbox/pool", "sandbox/checkpoint"},
	{"sandbox/admission"},
	{"sandbox/tasks"},

	// These implement the model's interfaces.
	{"backend"},
	{"storage/archive", "storage/sharedstore", "storage/volume"},
	{"image/template"},
	{"image/build"},
	{"image/imagecache"},
	{"image/fetcher"},
	{"network/controller"},
	{"project/usage"},

	// The model.
	{"sandbox"},

	// These are libraries for the layers above.
	{"storage"},
	{"image"},
	{"network"},
	{"guest"},
	{"project"},
	// Egress rules are also how a project's secret names its hosts.
	{"network/egress"},
	{"sys"},
}

// forbidden lists what some packages must not depend on, not even through another package. Each entry is a prefix of import paths.
var forbidden = map[string][]string{
	// The engine, and so the model and all packages between them, know no protocol, no database and no runtime.
	"ramet/internal/sandbox/engine": {"net/http", "database/sql", "ramet/internal/backend"},
	// Only the sentry, which is a module of its own, has gVisor's runtime.
	"ramet/cmd/ramet": {"gvisor.dev/gvisor/runsc"},
	// These run in or beside every sandbox, so they stay small.
	"ramet/cmd/ramet-guest":    {"net/http", "crypto/tls"},
	"ramet/cmd/ramet-init":     {"net/http", "crypto/tls"},
	"ramet/cmd/ramet-launcher": {"net/http", "ramet/internal/guest"},
	"ramet/cmd/ramet-vmm":      {"net/http", "ramet/internal/sandbox"},
	// The Go SDK needs only the standard library.
	"ramet/sdk/go": {"ramet/internal", "github.com/"},
}

// maxMethods is the most methods that a type may have. A type that needs more has more than one job.
const maxMethods = 60

const internalPrefix = "ramet/internal/"

// place is where a package is in the table of layers.
type place struct {
	line int
	name string
}

// placeOf finds the name that covers a package most closely.
func placeOf(pkg string) (_ place, found bool) {
	for name := pkg; name != "."; name = path.Dir(name) {
		line := slices.IndexFunc(layers, func(layer []string) bool { return slices.Contains(layer, name) })
		if line >= 0 {
			return place{line: line, name: name}, true
		}
	}
	return place{}, false
}

func TestImportsGoDown(t *testing.T) {
	for importPath, pkg := range loadPackages(t) {
		importer, isInternal := strings.CutPrefix(importPath, internalPrefix)
		if !isInternal {
			continue
		}
		from, found := placeOf(importer)
		if !found {
			t.Errorf("%s is in no layer; add it to the table in architecture_test.go", importer)
			continue
		}
		for _, each := range pkg.Imports {
			imported, isInternal := strings.CutPrefix(each, internalPrefix)
			if !isInternal {
				continue
			}
			to, found := placeOf(imported)
			if found && to != from && to.line <= from.line {
				t.Errorf("%s imports %s, which is not in a lower layer; declare an interface in %s instead", importer, imported, importer)
			}
		}
	}
}

func TestEveryLayerExists(t *testing.T) {
	packages := loadPackages(t)
	exists := func(name string) bool {
		for importPath := range packages {
			if strings.HasPrefix(importPath+"/", internalPrefix+name+"/") {
				return true
			}
		}
		return false
	}
	for _, name := range slices.Concat(layers...) {
		if !exists(name) {
			t.Errorf("the table of layers names %s, which does not exist", name)
		}
	}
}

func TestForbiddenDependencies(t *testing.T) {
	packages := loadPackages(t)
	for importPath, prefixes := range forbidden {
		pkg, found := packages[importPath]
		if !found {
			t.Errorf("%s does not exist", importPath)
			continue
		}
		for _, prefix := range prefixes {
			at := slices.IndexFunc(pkg.Deps, func(dependency string) bool { return strings.HasPrefix(dependency, prefix) })
			if at >= 0 {
				t.Errorf("%s depends on %s", importPath, pkg.Deps[at])
			}
		}
	}
}

func TestNoTypeHasTooManyMethods(t *testing.T) {
	for name, count := range countMethods(t, loadPackages(t)) {
		if count > maxMethods {
			t.Errorf("%s has %d methods, counting promoted ones, and may have %d; split it", name, count, maxMethods)
		}
	}
}

func TestEveryPackageSaysWhatItIsFor(t *testing.T) {
	for importPath, pkg := range loadPackages(t) {
		if pkg.Doc == "" {
			t.Errorf("%s has no package comment", importPath)
		}
	}
}
