package builtin

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

type fakeLists struct {
	at    time.Time
	known string
	asked int
}

func (f *fakeLists) changedAt() time.Time { return f.at }

func (f *fakeLists) versions(context.Context) string {
	f.asked++
	return f.known
}

func TestAKitFollowsTheHostsPackages(t *testing.T) {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	lists := &fakeLists{at: time.Now(), known: "qemu=1"}
	recipe := Recipe{name: "test", extension: ".kit", follows: lists, script: `echo 'I: building...'; [ "$MIRROR" ] && mkdir base.kit && echo "$MIRROR" >base.kit/qemu`}
	// expect asks for the kit while the mirror has a version, or with none is down.
	expect := func(when, mirror, want string, wantBuild bool) {
		t.Helper()
		t.Setenv("MIRROR", mirror)
		built := false
		kit, err := recipe.Image(t.Context(), func(step string) { built = built || step == "building" })
		got, _ := os.ReadFile(filepath.Join(kit, "qemu"))
		if err != nil || strings.TrimSpace(string(got)) != want || built != wantBuild || recipe.Cached() != kit {
			t.Fatalf("%s: it has %q, built is %v, the cache has %s: %v", when, got, built, recipe.Cached(), err)
		}
	}
	update := func(known string) { lists.at, lists.known = time.Now(), known }
	age := func(by time.Duration) {
		o := recipe.origin(recipe.Cached())
		o.CheckedAt, o.FailedAt = o.CheckedAt.Add(-by), o.FailedAt.Add(-by)
		recipe.record(o)
	}

	expect("at first", "1", "1", true)
	lists.asked = 0
	expect("with the same lists", "2", "1", false)
	update("qemu=1")
	expect("after an update of other packages", "2", "1", false)
	expect("once more", "2", "1", false)
	if lists.asked != 1 {
		t.Errorf("apt was asked %d times", lists.asked)
	}
	update("qemu=2")
	expect("without a network", "", "1", true)
	expect("soon afterwards", "2", "1", false)
	age(retryAfter)
	expect("later", "2", "2", true)
	update("qemu=2+b1")
	expect("when the files stay the same", "2", "2", true)

	forget := func() {
		if err := os.Remove(filepath.Join(recipe.cache(), originFile)); err != nil {
			t.Fatal(err)
		}
	}
	forget()
	lists.at = time.Now().Add(-time.Hour)
	expect("a kit of an earlier release, built since the last update", "3", "2", false)
	forget()
	update("qemu=3")
	expect("a kit of an earlier release, built before it", "3", "3", true)

	update("")
	expect("on another distribution", "4", "3", false)
	age(maxAge)
	expect("there, after a week", "4", "4", true)
}

func TestVersionsAreReadFromWhatAptShows(t *testing.T) {
	got := parseVersions("Package: qemu\nSource: q (1)\nVersion: 1:7.2\nDescription: x\n Version: 9\n\nPackage: linux\nVersion: 6.1\n")
	if got != "linux=6.1 qemu=1:7.2" {
		t.Error(got)
	}
}
