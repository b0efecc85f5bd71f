package egress

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestRulesAsPeopleWriteThem(t *testing.T) {
	for text, want := range map[string]string{
		" Example.COM.\r": "example.com", "*.bücher.example:443": "*.xn--bcher-kva.example:443", "_acme.a-.test": "_acme.a-.test",
		"10.1.2.3/8": "10.0.0.0/8", "0.0.0.0/0": "*", "*:1-65535": "*", "1.2.3.4:080-90": "1.2.3.4:80-90", "host.internal:80": "127.0.0.1:80",
		"::ffff:169.254.169.254": "169.254.169.254", "[::ffff:10.0.0.0/104]:22": "10.0.0.0/8:22", "::/0": "[::/0]",
	} {
		if rule, err := ParseRule(text); err != nil || rule.String() != want {
			t.Errorf("%q: got %v, %v; want %s", text, rule, err, want)
		}
	}
}

func TestNamesThatAreNone(t *testing.T) {
	for _, name := range []string{"", ".", "a..b", `a\.b.test`, "127.1", "2130706433", "a.0x7f", "\u212aey.test", "a b", "a\x00.test"} {
		if clean := CleanName(name); clean != "" {
			t.Errorf("%q passes as %q", name, clean)
		}
	}
}

func FuzzParseRule(f *testing.F) {
	for _, seed := range []string{"a.test", "*.a.test:1-2", "10.0.0.0/8:80", "[::ffff:1.2.3.4]:5", "*", "ü.test", "[a]"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if rule, err := ParseRule(text); err == nil {
			if again, err := ParseRule(rule.String()); again != rule {
				t.Fatalf("%q is written as %q, which reads as %q, %v", text, rule, again, err)
			}
		}
	})
}

var (
	someAddresses = []string{"198.51.100.1", "10.0.0.1", "169.254.169.254", "127.0.0.1", "100.100.100.200", "::ffff:192.168.0.1", "255.255.255.255", "0.0.0.0", "::1"}
	someRules     = rapid.SliceOfN(rapid.Custom(func(t *rapid.T) string {
		hosts := slices.Concat(someAddresses[:5], []string{"*", "10.0.0.0/8", "169.254.0.0/16", "a.test", "*.a.test", "*.test"})
		return rapid.SampledFrom(hosts).Draw(t, "host") + rapid.SampledFrom([]string{"", ":80", ":1-100", ":443"}).Draw(t, "ports")
	}), 0, 4)
)

func drawLayer(t *rapid.T, open []string) Layer {
	lists := Lists{Deny: someRules.Draw(t, "deny")}
	if rapid.Bool().Draw(t, "has an allow list") {
		lists.Allow = append([]string{}, someRules.Draw(t, "allow")...)
	}
	layer, err := NewLayer("test", "", lists, open)
	if err != nil {
		t.Fatal(err)
	}
	return layer
}

func drawTarget(t *rapid.T) Target {
	return Target{
		Name: rapid.SampledFrom([]string{"", "a.test", "b.a.test", "ba.test"}).Draw(t, "name"),
		Addr: netip.MustParseAddr(rapid.SampledFrom(someAddresses).Draw(t, "address")), Port: rapid.SampledFrom([]uint16{80, 443, 8080}).Draw(t, "port"),
	}
}

func TestASandboxCanOnlyNarrow(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		ceiling, own, target := Policy{drawLayer(t, someRules.Draw(t, "open"))}, drawLayer(t, nil), drawTarget(t)
		both := append(ceiling, own)
		if both.Check(target) == "" && ceiling.Check(target) != "" {
			t.Fatal("the sandbox's rules have opened the target")
		}
		if both.CheckName(target.Name) == "" && ceiling.CheckName(target.Name) != "" {
			t.Fatal("the sandbox's rules have opened the name")
		}
	})
}

func TestOnlyTheOperatorOpensReservedAddresses(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		target := drawTarget(t)
		if (Policy{drawLayer(t, nil)}).Check(target) == "" && fmt.Sprint(target.Addr) != someAddresses[0] {
			t.Fatal("it is open")
		}
	})
}
