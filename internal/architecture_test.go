package internal

import (
	"slices"
	"strings"
	"testing"
)

// layers lists the packages of internal/ from the top down. A package may import those of its own line and of later lines.
// A name stands for a package and for all packages below it that no other line names.
//
// The model, package sandbox, is in the middle. What is above the model acts on sandboxes, or implements one of the model's
// interfaces. What is below the model knows nothing of sandboxes' records. A folder such as storage has packages of both kinds.
var layers = [][]string{
	// The programs, which connect everything.
	{"app"},
	// The front ends, which only translate.
	{"api"},
	// A backup copies the database and all other stores.
	{"storage/backup"},
	// The database implements the stores that all later layers declare.
	{"database"},
	// The fleet wraps one machine's life cycle from above.
	{"fleet"},

	// These implement the model's interfaces.
	{"backend"},
	{"storage/archive", "storage/sharedstore", "storage/volume"},
	{"image/template", "image/imagecache"},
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
	{"fleet/region"},
	{"sys"},
}

// forbidden lists what some packages must not depend on, not even through another package. Each entry is a prefix of import paths.
var forbidden = map[string][]string{
	// The model knows no protocol, no database and no runtime.
	"ramet/internal/sandbox": {"net/http", "database/sql", "ramet/internal/backend"},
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

// oversized lists the types that have yet to be split. Nothing may be added to it.
var oversized = []string{
	"api/e2b.Handler",
	"api/native.server",
	"app/bench.branch",
	"app/bench.cycles",
	"app/bench.pair",
	"app/bench.run",
	"app/bench.simulation",
	"app/bench.trial",
	"app/bench.workspace",
	"app/cli.app",
	"guest/client.Client",
}

const internalPrefix = "ramet/internal/"

// layerOf returns the index of the line that names a package most closely, or -1 if no line does.
func layerOf(name string) int {
	for {
		index := slices.IndexFunc(layers, func(layer []string) bool { return slices.Contains(layer, name) })
		slash := strings.LastIndex(name, "/")
		if index >= 0 || slash < 0 {
			return index
		}
		name = name[:slash]
	}
}

func TestImportsGoDown(t *testing.T) {
	for path, pkg := range loadPackages(t) {
		name, isInternal := strings.CutPrefix(path, internalPrefix)
		if !isInternal {
			continue
		}
		if layerOf(name) < 0 {
			t.Errorf("%s is in no layer; add it to the table in architecture_test.go", name)
			continue
		}
		for _, importPath := range pkg.Imports {
			imported, isInternal := strings.CutPrefix(importPath, internalPrefix)
			if isInternal && layerOf(imported) < layerOf(name) {
				t.Errorf("%s imports %s, which is in a higher layer; declare an interface in %s instead", name, imported, name)
			}
		}
	}
}

func TestEveryLayerExists(t *testing.T) {
	packages := loadPackages(t)
	exists := func(name string) bool {
		for path := range packages {
			if strings.HasPrefix(path+"/", internalPrefix+name+"/") {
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
	for path, prefixes := range forbidden {
		pkg, found := packages[path]
		if !found {
			t.Errorf("%s does not exist", path)
			continue
		}
		for _, prefix := range prefixes {
			at := slices.IndexFunc(pkg.Deps, func(dependency string) bool { return strings.HasPrefix(dependency, prefix) })
			if at >= 0 {
				t.Errorf("%s depends on %s", path, pkg.Deps[at])
			}
		}
	}
}

func TestNoTypeHasTooManyMethods(t *testing.T) {
	for name, count := range countMethods(t, loadPackages(t)) {
		if count > maxMethods && !slices.Contains(oversized, name) {
			t.Errorf("%s has %d methods, counting promoted ones, and may have %d; split it", name, count, maxMethods)
		}
	}
}

func TestEveryPackageSaysWhatItIsFor(t *testing.T) {
	for path, pkg := range loadPackages(t) {
		if pkg.Doc == "" {
			t.Errorf("%s has no package comment", path)
		}
	}
}
