package dockerignore

import (
	"strings"
	"testing"
)

// A file that cannot be applied must fail the build, since the build would otherwise copy all that it names.
func TestFilesThatCannotBeAppliedAreRefused(t *testing.T) {
	for _, text := range []string{"[", "!", "[z-a]", "![z-a]", strings.Repeat("a\n", maxPatterns+1), strings.Repeat("#\n", maxBytes)} {
		if _, err := Read(strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), Name) {
			t.Errorf("%.20q: %v", text, err)
		}
	}
}
