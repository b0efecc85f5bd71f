package cgroup

import (
	"fmt"
	"os"
	"slices"
	"strings"
)

// Of returns the group that counts a process's CPU time.
func Of(pid int) (Group, error) {
	mounts, err := FindMounts()
	if err != nil {
		return Group{}, err
	}
	memberships, err := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid))
	if err != nil {
		return Group{}, err
	}
	return mounts.accountingGroup(string(memberships))
}

// accountingGroup takes the content of /proc/PID/cgroup, whose lines have the form ID:CONTROLLERS:PATH.
func (m Mounts) accountingGroup(memberships string) (Group, error) {
	wanted := "cpuacct"
	if m.V2 {
		wanted = "" // The line for v2 names no controller.
	}
	for line := range strings.Lines(memberships) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) == 3 && slices.Contains(strings.Split(fields[1], ","), wanted) {
			return Group{mounts: m, path: fields[2]}, nil
		}
	}
	return Group{}, fmt.Errorf("none of these cgroups counts CPU time: %q", memberships)
}
