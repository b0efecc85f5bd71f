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

func isOurs(dir string) bool { return unix.Access(dir, unix.W_OK) == nil }

// Delegated returns the parent for the tree of a server without root: the one given,
// or in place of the top, the highest cgroup above this process that its user may change.
func Delegated(parent string) (string, error) {
	mounts, err := FindMounts()
	if err != nil {
		return "", err
	}
	top := Group{mounts, path.Clean("/" + parent)}
	if top.path == "/" && mounts.V2 {
		memberships, _ := os.ReadFile("/proc/self/cgroup")
		_, own, _ := strings.Cut("\n"+string(memberships), "\n0::")
		own, _, _ = strings.Cut(own, "\n")
		for ; len(own) > 1 && isOurs(path.Join(mounts.Memory, own)); own = path.Dir(own) {
			top.path = own
		}
	}
	if slices.ContainsFunc(top.Dirs(), func(dir string) bool { return !isOurs(dir) }) {
		if top.path == "/" {
			return "", errors.New("none is delegated to this process")
		}
		return "", fmt.Errorf("%s is not delegated to this user", top.path)
	}
	for _, controller := range []string{"cpu", "memory", "pids"} {
		if mounts.V2 && !slices.Contains(strings.Fields(top.read(mounts.Memory, "cgroup.controllers")), controller) {
			return "", fmt.Errorf("the %s controller is not delegated to %s", controller, top.path)
		}
	}
	return top.path, nil
}

// Unlimited returns a tree in no hierarchy. Its groups hold nothing, limit nothing and measure nothing.
func Unlimited() *Tree { return new(Tree) }
