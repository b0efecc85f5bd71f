package cgroup

import (
	"reflect"
	"strings"
	"testing"
)

func TestParseMounts(t *testing.T) {
	const hybrid = `cgroup2 /sys/fs/cgroup/unified cgroup2 rw 0 0
cgroup /sys/fs/cgroup/systemd cgroup rw,xattr,name=systemd 0 0
cgroup /sys/fs/cgroup/cpu,cpuacct cgroup rw,cpu,cpuacct 0 0
cgroup /sys/fs/cgroup/cpuset cgroup rw,cpuset 0 0
cgroup /sys/fs/cgroup/pids cgroup rw,pids 0 0
`
	none := func(string) string { return "" }
	m, err := parseMounts(hybrid+"cgroup /sys/fs/cgroup/memory cgroup rw,memory 0 0\n", none)
	want := []string{"/sys/fs/cgroup/cpu,cpuacct", "/sys/fs/cgroup/memory", "/sys/fs/cgroup/pids"}
	if err != nil || m.V2 || !reflect.DeepEqual(m.limiting(), want) || len(m.Tracking) != 2 {
		t.Errorf("%+v, %v", m, err)
	}
	if _, err := parseMounts(hybrid, none); err == nil || !strings.Contains(err.Error(), "memory") {
		t.Error(err)
	}
	m, err = parseMounts("cgroup2 /sys/fs/cgroup cgroup2 rw 0 0\n", func(string) string { return "cpuset cpu io memory pids\n" })
	if err != nil || !m.V2 || !reflect.DeepEqual(m.limiting(), []string{"/sys/fs/cgroup"}) || m.Tracking != nil {
		t.Errorf("%+v, %v", m, err)
	}
}
