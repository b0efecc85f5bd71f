package fleet

import (
	"errors"
	"slices"
	"testing"

	"ramet/internal/fleet/coordinator"
	"ramet/internal/project/quota"
	"ramet/internal/sandbox"
)

func TestChooseWeighsLoadAgainstWhatANodeSaves(t *testing.T) {
	need := coordinator.Requirements{Resources: sandbox.Resources{Isolation: sandbox.GVisor, CPUs: 1, MemoryMiB: 512}, Holds: "app"}
	node := func(name string, busyCPUs float64, holds ...string) Member {
		most := quota.Use{Sandboxes: 100, CPUs: 100, MemoryMiB: 1 << 16}
		return Member{Name: name, Profile: Profile{Isolations: []string{sandbox.GVisor}, Holds: holds}, Load: Load{Capacity: sandbox.Capacity{
			Ready: true, Most: most, Limit: most, CPUs: 10, BusyCPUs: busyCPUs, MemoryMiB: 1 << 16, FreeMemoryMiB: 1 << 16, FreeDiskMiB: 1 << 16,
		}}}
	}
	for _, each := range []struct {
		name         string
		asked, other Member
		want         string
	}{
		{"the one asked, among equals", node("asked", 0), node("other", 0), "asked"},
		{"the less busy", node("asked", 3), node("other", 0), "other"},
		{"the holder, though a little busier", node("asked", 0), node("other", 1, "app"), "other"},
		{"not a holder that is much busier", node("asked", 0), node("other", 3, "app"), "asked"},
		{"not the holder of something else", node("asked", 0), node("other", 0, "base"), "asked"},
	} {
		for range 100 { // The choice has some chance in it.
			names, err := Choose([]Member{each.asked, each.other}, need, nil, "asked")
			if err != nil || len(names) != 2 || names[0] != each.want {
				t.Fatalf("%s: got %v, %v; want %s first", each.name, names, err, each.want)
			}
		}
	}
}

func TestAnEntrypointGoesToNoNodeThatWouldIgnoreIt(t *testing.T) {
	most := quota.Use{Sandboxes: 1, CPUs: 1, MemoryMiB: 1 << 16}
	old := Member{Name: "old", Profile: Profile{Isolations: []string{sandbox.GVisor}}, Load: Load{Capacity: sandbox.Capacity{
		Ready: true, Most: most, Limit: most, CPUs: 1, MemoryMiB: 1 << 16, FreeMemoryMiB: 1 << 16, FreeDiskMiB: 1 << 16,
	}}}
	upgraded := old
	upgraded.Name = "upgraded"
	upgraded.Profile.SnapshotFormat = 2
	need := coordinator.Requirements{Resources: sandbox.Resources{Isolation: sandbox.GVisor, CPUs: 1, MemoryMiB: 512}, UseEntrypoint: true}
	if names, err := Choose([]Member{old, upgraded}, need, nil, "old"); !slices.Equal(names, []string{"upgraded"}) {
		t.Errorf("got %v, %v", names, err)
	}
	if _, err := Choose([]Member{old}, need, nil, "old"); !errors.Is(err, errNoEntrypoint) {
		t.Errorf("got %v", err)
	}
}
