package controller

import (
	"slices"
	"strings"
	"testing"
)

func FuzzMask(f *testing.F) {
	for value, want := range map[string]string{
		"": "", "sk-1": mask, "Bearer sk-1": "Bearer " + mask, "Bearer ${e2b.secrets.a}": "Bearer ${e2b.secrets.a}",
		"a:${e2b.secrets.a}${e2b.secrets.b};b": mask + "${e2b.secrets.a}${e2b.secrets.b}" + mask,
	} {
		if got := maskValue(value); got != want {
			f.Errorf("%q is shown as %q", value, got)
		}
		f.Add(value)
	}
	f.Fuzz(func(t *testing.T, value string) {
		masked := maskValue(value)
		if !slices.Equal(secretReference.FindAllString(masked, -1), secretReference.FindAllString(value, -1)) {
			t.Fatalf("%q names other secrets than %q", masked, value)
		}
		if literal := secretReference.ReplaceAllString(scheme.ReplaceAllString(masked, ""), ""); strings.Trim(literal, "*") != "" {
			t.Fatalf("%q shows %q", masked, literal)
		}
	})
}
