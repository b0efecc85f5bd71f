package dockerignore

import (
	"strings"
	"testing"
)

// A file that cannot be applied must fail the build, since the build would otherwise copy all that it names.
func TestFilesThatCannotBeAppliedAreRefused(t *testing.T) {
	const utf16 = "\xff\xfe.\x00e\x00n\x00v\x00"
	for _, text := range []string{"[", "!", "[z-a]", "![z-a]", utf16, strings.Repeat("a\n", maxPatterns+1), strings.Repeat("#\n", maxBytes)} {
		if _, err := Read(strings.NewReader(text)); err == nil {
			t.Errorf("%.20q is accepted", text)
		}
	}
}

func TestWanted(t *testing.T) {
	for _, c := range []struct {
		patterns, name string
		itself, below  bool
	}{
		{"", ".env", true, true},
		{"\ufeff.env\r\nlogs\r\n", ".env", false, false},
		{"\ufeff# a comment\r\n  /logs/  \r\n", "logs/old/a", false, false},
		{".env", "app/.env", true, true},
		{"**/.env", "app/deep/.env", false, false},
		{"logs\n!logs/keep", "logs", false, true},
		{"logs\n!logs/keep", "logs/keep/a", true, true},
		{"logs\n!logs/keep", "logs/old", false, false},
		{"*\n!**/*.go", "vendor", false, true},
		{"*\n!src*/main", "src2", false, true},
		{"data\n!README.md", "data", false, false},
		{"**/*.key\n!certs", "certs/a.key", false, true},
	} {
		patterns, err := Read(strings.NewReader(c.patterns))
		if err != nil {
			t.Fatal(err)
		}
		patterns.Wanted("some/other/path") // What the last path has left behind must not matter.
		itself, below := patterns.Wanted(c.name)
		if itself != c.itself || below != c.below {
			t.Errorf("%q: %s is wanted: %v, and what is below it: %v", c.patterns, c.name, itself, below)
		}
	}
}
