package builtin

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestARecipesSuiteComesFromTheHostsMirror(t *testing.T) {
	list := filepath.Join(t.TempDir(), "debian.list")
	if err := os.WriteFile(list, []byte("# The nearest\n\nhttps://cloud.test/debian\tpriority:1\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	public := []string{
		"deb http://deb.debian.org/debian/ bookworm main",
		"deb http://deb.debian.org/debian/ bookworm-updates main",
		"deb http://deb.debian.org/debian-security/ bookworm-security main",
	}
	for name, each := range map[string]struct {
		targets, config string
		want            []string
	}{
		"another suite, and third parties": {
			targets: `Debian cdrom://disc/ trixie
Debian http://mirror.test/debian/ trixie
Debian http://other.test/debian/ sid
Vendor http://vendor.test/ trixie
Debian http://mirror.test/security/ trixie-security
Debian http://mirror.test/debian/ trixie-backports
`,
			config: "Dir \"/\";\nAcquire::http \"\";\nAcquire::http::Proxy \"http://proxy.test\";\n",
			want: []string{
				`--aptopt=Acquire::http::Proxy "http://proxy.test";`,
				"deb http://mirror.test/debian/ bookworm main",
				"deb http://mirror.test/security/ bookworm-security main",
			},
		},
		"a list of mirrors": {
			targets: "Debian mirror+file:" + list + "/ trixie\n",
			want:    []string{"deb https://cloud.test/debian bookworm main"},
		},
		"a suite without security updates": {targets: "Debian http://deb.debian.org/debian/ sid\n", want: public},
		"Ubuntu":                           {targets: "Ubuntu http://mirror.test/ubuntu/ noble\n", want: public},
	} {
		got := parseApt(each.targets, each.config).arguments(debian12)
		if !slices.Equal(got, append([]string{"bookworm"}, each.want...)) {
			t.Errorf("%s: %q", name, got)
		}
	}
}

func TestEachRecipesSuiteHasItsKeys(t *testing.T) {
	dir := t.TempDir()
	if _, err := writeKeys(dir); err != nil {
		t.Fatal(err)
	}
	for name, recipe := range Recipes {
		for _, kind := range []string{"automatic", "security-automatic", "stable"} {
			if _, err := os.Stat(filepath.Join(dir, "keys", "debian-archive-"+recipe.suite+"-"+kind+".asc")); err != nil {
				t.Errorf("%s: %v", name, err)
			}
		}
	}
}
