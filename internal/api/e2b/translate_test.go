package e2b

import (
	"maps"
	"net/netip"
	"net/url"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"ramet/internal/api"
	"ramet/internal/network/controller"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

func TestAllowingWinsAndClosesNothing(t *testing.T) {
	addresses := rapid.Map(rapid.Byte(), func(last byte) netip.Addr { return netip.AddrFrom4([4]byte{198, 51, 100, last}) })
	ranges := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) string {
		return netip.PrefixFrom(addresses.Draw(t, "address"), rapid.SampledFrom([]int{0, 24, 25, 27, 30, 32}).Draw(t, "bits")).Masked().String()
	}), 0, 4)
	rapid.Check(t, func(t *rapid.T) {
		allow, deny, to := ranges.Draw(t, "allow"), ranges.Draw(t, "deny"), addresses.Draw(t, "to")
		in := func(list []string) bool {
			return slices.ContainsFunc(list, func(text string) bool { return netip.MustParsePrefix(text).Contains(to) })
		}
		lists, err := listsOf(allow, deny)
		if open := !in(lists.Deny) && (lists.Allow == nil || in(lists.Allow)); err != nil || open != (in(allow) || !in(deny)) {
			t.Fatal(lists, err)
		}
	})
}

func FuzzMetadataFilter(f *testing.F) {
	f.Add("a b", "c&d=%+")
	f.Fuzz(func(t *testing.T, name, value string) {
		_, _ = parseMetadata(name)
		got, err := parseMetadata(url.Values{url.PathEscape(name): {url.PathEscape(value)}}.Encode())
		if err != nil || !maps.Equal(got, map[string]string{name: value}) {
			t.Fatal(got, err)
		}
	})
}

func FuzzRequests(f *testing.F) {
	f.Add(`{"timeout":1,"network":{"allowOut":["a.test"],"denyOut":["0.0.0.0/0"],"rules":{"a.test":[{"transform":{"headers":{"a":"b"}}}]}}}`)
	f.Add(`{"fromImage":"a","steps":[{"type":"COPY","args":["a/*","b","",""],"filesHash":"0"},{"type":"USER","args":["a"]},{"type":"ENV","args":["a"]}]}`)
	f.Fuzz(func(t *testing.T, body string) {
		var create newSandbox
		var build recipe
		errs := []error{api.DecodeStrictly([]byte(body), &create), api.DecodeStrictly([]byte(body), &build)}
		_, err := create.Network.settings(create.AllowInternetAccess, controller.Ceiling{})
		p := plan{user: sandbox.DefaultUser}
		for _, s := range build.Steps {
			errs = append(errs, p.addStep(s))
		}
		for _, err := range append(errs, err) {
			if (err != nil && !errdefs.Is(err, errdefs.Invalid)) || len(p.labels) != len(p.Steps) {
				t.Fatal(err, p)
			}
		}
	})
}

func TestQuotedTextStaysText(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := strings.Join(rapid.SliceOf(rapid.SampledFrom([]string{"'", `"`, `\`, "$HOME", "`", "\n", " ", "é", "!"})).Draw(t, "text"), "")
		if output, err := exec.Command("sh", "-c", "printf %s "+quote(text)).Output(); err != nil || string(output) != text {
			t.Fatal(string(output), err)
		}
	})
}

func TestVariablesAreExpandedAsInRootsShell(t *testing.T) {
	p := plan{user: sandbox.DefaultUser}
	err := p.addStep(step{Type: "ENV", Args: []string{"A", "$HOME/bin:${HOME}:$HOMES", "B", "$USER$A"}})
	want := map[string]string{"A": "${HOME:-/root}/bin:${HOME:-/root}:$HOMES", "B": "${USER:-root}$A"}
	if err != nil || len(p.Steps) != 1 || !maps.Equal(p.Steps[0].Env, want) {
		t.Fatal(p.Steps, err)
	}
}
