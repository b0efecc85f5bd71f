package cgroup

import (
	"fmt"
	"os"
	"slices"
	"strings"
)

// Mounts says where the hierarchies are. On v2 the first four are the same.
type Mounts struct {
	V2                            bool
	Memory, CPU, CPUAccount, PIDs string
	// Freezer is v1's, if there is one. A group is put into it only once it is frozen.
	Freezer string
	// Tracking are the other hierarchies by which systemd may find a service's processes.
	Tracking []string
}

// neededControllers are the v2 controllers that limit a sandbox.
var neededControllers = []string{"cpu", "memory", "pids"}

// hasNeededControllers takes the content of a file that lists controllers.
func hasNeededControllers(list string) bool {
	listed := strings.Fields(list)
	return !slices.ContainsFunc(neededControllers, func(name string) bool { return !slices.Contains(listed, name) })
}

// FindMounts reads the host's mounts.
func FindMounts() (Mounts, error) {
	table, err := os.ReadFile("/proc/self/mounts")
	if err != nil {
		return Mounts{}, err
	}
	return parseMounts(string(table), func(dir string) string {
		controllers, _ := os.ReadFile(dir + "/cgroup.controllers")
		return string(controllers)
	})
}

func parseMounts(table string, controllersOf func(dir string) string) (Mounts, error) {
	var m Mounts
	v1 := map[string]*string{"memory": &m.Memory, "cpu": &m.CPU, "cpuacct": &m.CPUAccount, "pids": &m.PIDs, "freezer": &m.Freezer}
	for line := range strings.Lines(table) {
		fields := strings.Fields(line)
		if len(fields) < 4 || !strings.HasPrefix(fields[1], "/sys/fs/cgroup") {
			continue
		}
		dir := fields[1]
		kind := fields[2]
		options := strings.Split(fields[3], ",")
		if kind == "cgroup2" && hasNeededControllers(controllersOf(dir)) {
			return Mounts{V2: true, Memory: dir, CPU: dir, CPUAccount: dir, PIDs: dir}, nil
		}
		if kind == "cgroup2" || (kind == "cgroup" && slices.Contains(options, "name=systemd")) {
			m.Tracking = append(m.Tracking, dir)
		}
		for _, option := range options {
			if target := v1[option]; kind == "cgroup" && target != nil {
				*target = dir
			}
		}
	}
	for _, name := range []string{"memory", "cpu", "cpuacct", "pids"} {
		if *v1[name] == "" {
			return Mounts{}, fmt.Errorf("the %s cgroup controller is not available under /sys/fs/cgroup", name)
		}
	}
	return m, nil
}

// limiting returns each hierarchy that has a controller, once.
func (m Mounts) limiting() []string {
	dirs := []string{m.Memory, m.CPU, m.CPUAccount, m.PIDs}
	slices.Sort(dirs)
	return slices.DeleteFunc(slices.Compact(dirs), func(dir string) bool { return dir == "" })
}
