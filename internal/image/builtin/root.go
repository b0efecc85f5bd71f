package builtin

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"ramet/internal/sys/rootless"
)

// awaitIDs waits for a line, which says that the namespace has its ids, and then runs its arguments as root there.
// Gaining capabilities clears the signal for the parent's death, so setpriv asks for it again.
const awaitIDs = `read -r _ && exec setpriv --pdeathsig KILL unshare --mount --pid --kill-child "$@" </dev/null`

// rootCommand runs as root, if only in a namespace with this user's subordinate ids.
// It has its own PID and mount namespaces, so it leaves no mount and no process if it is cut short.
type rootCommand struct{ *exec.Cmd }

func asRoot(ctx context.Context, argv ...string) rootCommand {
	if rootless.Is() {
		command := exec.CommandContext(ctx, "sh", append([]string{"-c", awaitIDs, "sh"}, argv...)...)
		command.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWUSER, Pdeathsig: unix.SIGKILL}
		return rootCommand{command}
	}
	command := exec.CommandContext(ctx, argv[0], argv[1:]...)
	command.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWPID, Unshareflags: unix.CLONE_NEWNS, Pdeathsig: unix.SIGKILL}
	return rootCommand{command}
}

// Start maps the ids itself, since the unshare of Ubuntu 22.04 has no option for subordinate ids.
func (c rootCommand) Start() error {
	if !rootless.Is() {
		return c.Cmd.Start()
	}
	input, err := c.StdinPipe()
	if err != nil {
		return err
	}
	defer input.Close()
	if err := c.Cmd.Start(); err != nil {
		return err
	}
	if err := mapIDs(c.Process.Pid); err != nil {
		_ = c.Process.Kill()
		_ = c.Wait()
		return err
	}
	_, _ = fmt.Fprintln(input) // If the command has ended, Wait says why.
	return nil
}

// Run starts the command, and waits for it.
func (c rootCommand) Run() error {
	if err := c.Start(); err != nil {
		return err
	}
	return c.Wait()
}

// mapIDs makes this user root in a process's user namespace, and its subordinate ids all the others.
func mapIDs(pid int) error {
	if err := runMapper("newuidmap", "/etc/subuid", pid, os.Geteuid()); err != nil {
		return err
	}
	return runMapper("newgidmap", "/etc/subgid", pid, os.Getegid())
}

func runMapper(program, rangesFile string, pid, ownID int) error {
	ranges, err := os.ReadFile(rangesFile)
	if err != nil {
		return fmt.Errorf("a build without root needs subordinate ids: %w", err)
	}
	uid := strconv.Itoa(os.Geteuid())
	name := uid
	if account, err := user.Current(); err == nil {
		name = account.Username
	}
	first, count, found := findRange(string(ranges), name, uid)
	if !found {
		return fmt.Errorf("a build without root needs a range for the user %s in %s", name, rangesFile)
	}
	output, err := exec.Command(program, strconv.Itoa(pid), "0", strconv.Itoa(ownID), "1", "1", first, count).CombinedOutput()
	if err != nil {
		return fmt.Errorf("%s: %w: %s", program, err, output)
	}
	return nil
}

// findRange returns a user's first range in the text of /etc/subuid or /etc/subgid. Both name the user, and not a group.
func findRange(ranges, name, uid string) (first, count string, found bool) {
	for line := range strings.Lines(ranges) {
		fields := strings.Split(strings.TrimSpace(line), ":")
		if len(fields) == 3 && (fields[0] == name || fields[0] == uid) {
			return fields[1], fields[2], true
		}
	}
	return "", "", false
}
