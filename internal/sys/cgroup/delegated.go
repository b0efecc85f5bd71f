package cgroup

import (
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

func isWritable(dir string) bool { return unix.Access(dir, unix.W_OK) == nil }

// Delegated returns the parent for the tree of a server without root. That is the given parent,
// or in place of the root cgroup, the highest cgroup above this process that its user may change.
func Delegated(parent string) (string, error) {
	mounts, err := FindMounts()
	if err != nil {
		return "", err
	}
	top := Group{mounts: mounts, path: path.Clean("/" + parent)}
	if top.path == "/" && mounts.V2 {
		top.path = highestWritable(mounts.Memory)
	}
	if slices.ContainsFunc(top.Dirs(), isReadOnly) {
		if top.path == "/" {
			return "", errors.New("none is delegated to this process")
		}
		return "", fmt.Errorf("%s is not delegated to this user", top.path)
	}
	if !mounts.V2 {
		return top.path, nil
	}
	available := strings.Fields(top.read(mounts.Memory, "cgroup.controllers"))
	for _, controller := range neededControllers {
		if !slices.Contains(available, controller) {
			return "", fmt.Errorf("the %s controller is not delegated to %s", controller, top.path)
		}
	}
	return top.path, nil
}

func isReadOnly(dir string) bool { return !isWritable(dir) }

// highestWritable climbs from this process's v2 cgroup for as long as its user may write. It returns / if there is no such cgroup.
func highestWritable(mount string) string {
	memberships, _ := os.ReadFile("/proc/self/cgroup") // Without it, none is found.
	_, rest, _ := strings.Cut("\n"+string(memberships), "\n0::")
	own, _, _ := strings.Cut(rest, "\n")
	highest := "/"
	for at := own; len(at) > 1 && isWritable(path.Join(mount, at)); at = path.Dir(at) {
		highest = at
	}
	return highest
}
