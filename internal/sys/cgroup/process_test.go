package cgroup

import "testing"

func TestAccountingGroup(t *testing.T) {
	const hybrid = "3:cpuset:/pinned\n2:cpu,cpuacct:/a:b\n0::/unified\n"
	for _, c := range []struct {
		mounts      Mounts
		memberships string
		want        string
	}{
		{mounts: Mounts{}, memberships: hybrid, want: "/a:b"},
		{mounts: Mounts{V2: true}, memberships: hybrid, want: "/unified"},
		{mounts: Mounts{}, memberships: "0::/unified\n", want: ""},
	} {
		group, err := c.mounts.accountingGroup(c.memberships)
		if group.path != c.want || (err != nil) != (c.want == "") {
			t.Errorf("%+v gave %q and %v", c, group.path, err)
		}
	}
}
