package egress

import (
	"fmt"
	"reflect"
	"testing"

	"pgregory.net/rapid"
)

func drawLists(t *rapid.T) Lists {
	lists := Lists{Deny: someRules.Draw(t, "deny")}
	if rapid.Bool().Draw(t, "has an allow list") {
		lists.Allow = append([]string{}, someRules.Draw(t, "allow")...)
	}
	return lists
}

func TestAnIntersectionOpensNothingThatEitherCloses(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		policyOf := func(lists Lists) Policy {
			layer, err := NewLayer("test", "", lists, []string{"*"})
			if err != nil {
				t.Fatal(err)
			}
			return Policy{layer}
		}
		a, b, target := drawLists(t), drawLists(t), drawTarget(t)
		both := policyOf(Intersect(a, b))
		for _, one := range []Policy{policyOf(a), policyOf(b)} {
			if both.Check(target) == "" && one.Check(target) != "" {
				t.Fatalf("%v opens the target", Intersect(a, b))
			}
			if both.CheckName(target.Name) == "" && one.CheckName(target.Name) != "" {
				t.Fatalf("%v opens the name", Intersect(a, b))
			}
		}
	})
}

func TestAnIntersectionKeepsWhatBothAllow(t *testing.T) {
	allow := func(rules ...string) Lists { return Lists{Allow: append([]string{}, rules...)} }
	deny := func(rules ...string) Lists { return Lists{Deny: rules} }
	var many []string
	for i := range MaxRules {
		many = append(many, fmt.Sprintf("n%d.test", i))
	}
	for _, c := range []struct{ a, b, want Lists }{
		{Lists{}, allow("B.test", "a.test"), allow("B.test", "a.test")},
		{allow("a.test", "b.test"), allow("b.test", "c.test"), allow("b.test")},
		{allow("*.test:443", "10.0.0.0/8"), allow("*.a.test", "10.1.0.0/16:1-9"), allow("*.a.test:443", "10.1.0.0/16:1-9")},
		{allow("*"), allow("a.test"), allow("a.test")},
		{deny("*"), allow("a.test"), allow()},
		{deny("a.test"), deny("b.test", "a.test"), deny("a.test", "b.test")},
		{deny(many...), deny("a.test"), allow()},
	} {
		for _, got := range []Lists{Intersect(c.a, c.b), Intersect(c.b, c.a)} {
			if !reflect.DeepEqual(got, c.want) {
				t.Errorf("%.5v and %.5v: got %v, want %v", c.a, c.b, got, c.want)
			}
		}
	}
}
