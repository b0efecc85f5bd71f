package builtin

import (
	"slices"
	"testing"
)

func TestOnlyDebiansOwnSourcesAreTaken(t *testing.T) {
	got := parseApt(`Debian http://mirror.test/debian/ stable trixie
Debian http://mirror.test/debian/ stable trixie
Vendor http://vendor.test/ trixie trixie
Debian http://mirror.test/security/ trixie-security trixie-security
Debian http://mirror.test/debian/ trixie-backports trixie-backports
Debian http://mirror.test/debian/ sid sid
`, "Dir \"/\";\nAcquire::http \"\";\nAcquire::http::Proxy \"http://proxy.test\";\n").arguments()
	want := []string{
		"trixie", `--aptopt=Acquire::http::Proxy "http://proxy.test";`,
		"deb http://mirror.test/debian/ stable main", "deb http://mirror.test/security/ trixie-security main",
	}
	if !slices.Equal(got, want) {
		t.Errorf("%q", got)
	}
	if got := parseApt("Ubuntu http://mirror.test/ubuntu/ noble noble\n", "").arguments(); !slices.Equal(got, []string{fallbackSuite}) {
		t.Errorf("%q", got)
	}
}
