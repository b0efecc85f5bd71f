package test

import (
	"os/exec"
	"strings"
	"testing"
)

func goList(t *testing.T, args ...string) string {
	t.Helper()
	output, err := exec.Command("go", append([]string{"list", "-C", ".."}, args...)...).Output()
	must(t, err)
	return string(output)
}

func TestImportRules(t *testing.T) {
	for pkg, forbidden := range map[string][]string{
		"ramet/internal/sandbox":   {"net/http", "database/sql", "ramet/internal/backend"},
		"ramet/cmd/ramet":          {"gvisor.dev/gvisor/runsc"},
		"ramet/cmd/ramet-guest":    {"net/http", "crypto/tls"},
		"ramet/cmd/ramet-launcher": {"net/http", "ramet/internal/guest"},
		"ramet/cmd/ramet-vmm":      {"net/http", "ramet/internal/sandbox"},
		"ramet/cmd/ramet-init":     {"net/http", "crypto/tls"},
		"ramet/sdk/go":             {"ramet/internal", "github.com/"},
	} {
		imports := "\n" + goList(t, "-deps", pkg)
		for _, prefix := range forbidden {
			if strings.Contains(imports, "\n"+prefix) {
				t.Errorf("%s imports %s", pkg, prefix)
			}
		}
	}
}

func TestEveryPackageSaysWhatItIsFor(t *testing.T) {
	equal(t, strings.TrimSpace(goList(t, "-f", "{{if not .Doc}}{{.ImportPath}}{{end}}", "./...")), "")
}
