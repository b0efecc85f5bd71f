package build

import (
	"testing"

	"ramet/internal/network/egress"
	"ramet/internal/sandbox"
)

func withHeader(host, value string) sandbox.Network {
	return sandbox.Network{Headers: []sandbox.Header{{Host: host, Name: "Authorization", Value: value}}}
}

func TestNetworksThatReachOtherThingsHaveOtherKeys(t *testing.T) {
	names := make(map[string]string)
	for name, network := range map[string]sandbox.Network{
		"open":             {},
		"disabled":         {Disabled: true},
		"nothing allowed":  {Lists: egress.Lists{Allow: []string{}}},
		"a host denied":    {Lists: egress.Lists{Deny: []string{"a.test"}}},
		"a secret":         {Secrets: []string{"TOKEN"}},
		"a link":           {Link: "private"},
		"a header":         withHeader("a.test", "one"),
		"another's header": withHeader("b.test", "one"),
	} {
		key := NetworkKey(network)
		if other, isTaken := names[key]; isTaken {
			t.Errorf("%q and %q have the same key", name, other)
		}
		names[key] = name
	}
}

func TestAHeadersValueIsInNoKey(t *testing.T) {
	if NetworkKey(withHeader("a.test", "one")) != NetworkKey(withHeader("a.test", "two")) {
		t.Error("the key depends on the value")
	}
}
