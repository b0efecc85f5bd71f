package preload

import (
	"slices"
	"testing"
)

func TestOnlyInterpretersWantIt(t *testing.T) {
	for _, name := range []string{"python", "python3", "python3.12", "python3.14t", "platform-python3.6", "node", "nodejs", "node-22"} {
		if !IsWantedBy(name) {
			t.Errorf("%s goes without", name)
		}
	}
	for _, name := range []string{"", "bash", "python2.7", "python3-config", "ipython", "node_exporter", "nodemon"} {
		if IsWantedBy(name) {
			t.Errorf("%s gets it", name)
		}
	}
}

func TestAProgramKeepsItsOwnLibraries(t *testing.T) {
	for _, c := range []struct{ given, one, all []string }{
		{[]string{"A=1"}, []string{"A=1", variable + Library}, []string{"A=1", variable + Library + ":"}},
		{[]string{variable, "A=1"}, []string{variable + ":" + Library, "A=1"}, []string{variable + Library + ":", "A=1"}},
		{[]string{variable + "a.so"}, []string{variable + "a.so:" + Library}, []string{variable + Library + ":a.so"}},
	} {
		given := slices.Clone(c.given)
		one, all := ForOneProgram(given), ForAllPrograms(given)
		if !slices.Equal(one, c.one) || !slices.Equal(all, c.all) || !slices.Equal(given, c.given) {
			t.Errorf("%q became %q, and gave %q and %q", c.given, given, one, all)
		}
		if again := ForOneProgram(all); !slices.Equal(again, all) {
			t.Errorf("it is named twice in %q", again)
		}
	}
}
