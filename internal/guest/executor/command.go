package executor

import (
	"bytes"
	"cmp"
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"strings"
	"syscall"

	"github.com/containerd/continuity/fs"
	"github.com/moby/sys/user"
	"golang.org/x/sys/unix"

	"ramet/internal/guest/executor/plan"
)

// runCommand returns the command's exit code. By then every process that the command started has ended.
func runCommand(root string, command *plan.Command) (code int, _ error) {
	who, err := lookUpIdentity(root, command.User)
	if err != nil {
		return 0, err
	}
	mounts, err := prepareMounts(command)
	if err != nil {
		return 0, err
	}
	stubs := findStubs(root, mounts)
	dir, err := makeWorkDir(root, command.Dir, who)
	if err != nil {
		return 0, err
	}
	trust, err := addTrust(root)
	if err != nil {
		return 0, err
	}

	env, err := environment(root, command, who, trust)
	if err != nil {
		return 0, err
	}
	c := container{Root: root, Mounts: mounts, Hostname: command.Hostname, Argv: command.Argv, Env: env, Dir: dir, Who: who}
	code, err = c.run()
	if err != nil || code != 0 {
		return code, err
	}
	if err := trust.remove(); err != nil {
		return 0, err
	}
	return 0, stubs.remove()
}

func environment(root string, command *plan.Command, who identity, trust *addedTrust) ([]string, error) {
	env := append([]string{"HOME=" + who.Home}, trust.variables()...)
	if command.LoginEnv {
		name, shell, err := lookUpLogin(root, who.UID)
		if err != nil {
			return nil, err
		}
		env = append(env, "USER="+name, "LOGNAME="+name, "SHELL="+shell, "LANG=C.UTF-8")
	}
	for _, entry := range command.Env {
		env = append(env, string(entry))
	}
	return lastOfEach(env), nil
}

// makeWorkDir takes an empty name for the user's home, which it does not make.
func makeWorkDir(root, name string, who identity) (dir string, _ error) {
	dir = path.Join("/", cmp.Or(name, who.Home))
	resolved, err := fs.RootPath(root, dir)
	if err != nil {
		return "", err
	}
	if name == "" && isMissing(resolved) {
		return "/", nil
	}
	return dir, user.MkdirAllAndChown(resolved, 0o755, who.UID, who.GID, user.WithOnlyNew)
}

// lastOfEach keeps one entry for each name, with the last value, in the place of the first.
func lastOfEach(env []string) []string {
	var kept []string
	places := make(map[string]int)
	for _, entry := range env {
		name, _, _ := strings.Cut(entry, "=")
		if place, isSet := places[name]; isSet {
			kept[place] = entry
			continue
		}
		places[name] = len(kept)
		kept = append(kept, entry)
	}
	return kept
}

// run starts this program again, in new namespaces. The command becomes their process 1, as in BuildKit,
// so its end is that of all its descendants and of its mounts. Those descendants cannot see the SSH agent's process.
func (c *container) run() (code int, _ error) {
	var encoded bytes.Buffer
	if err := gob.NewEncoder(&encoded).Encode(c); err != nil {
		return 0, err
	}
	process := &exec.Cmd{
		Path:  plan.Program,
		Args:  []string{plan.Program, containerArgument},
		Env:   []string{},
		Stdin: &encoded,
		// With one pipe for both, the log has the command's output in its order.
		Stdout:      os.Stdout,
		Stderr:      os.Stdout,
		SysProcAttr: &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWUTS, Setsid: true},
	}
	err := process.Run()
	if _, hasEnded := errors.AsType[*exec.ExitError](err); err != nil && !hasEnded {
		return 0, fmt.Errorf("start the command's container: %w", err)
	}
	status := process.ProcessState.Sys().(syscall.WaitStatus)
	if status.Signaled() {
		return 128 + int(status.Signal()), nil
	}
	return status.ExitStatus(), nil
}
