// Package agent is PID 1 of a sandbox. It runs commands and moves files for the
// host, and is trusted with nothing: every limit that protects the host or
// another sandbox is enforced outside.
//
// route.go leads from each method of package guest to its handler. The rest falls into four groups:
//
//   - Commands: commands.go takes the requests, launch.go and spawn.go start a process, process.go follows it,
//     and output.go keeps its output. shell.go keeps a bash waiting, which most commands take.
//   - Code: contexts.go has the interpreters, cells.go runs code in them, and driver.go is their process.
//   - Files: files.go, list.go, write.go, watch.go and apply.go.
//   - What a restore renews: identity.go and programs.go.
package agent

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"ramet/internal/guest"
	"ramet/internal/guest/reseed"
	"ramet/internal/guest/wire"
)

// agent holds the parts of the agent, each of which has its own lock. Its methods answer the requests that need several parts.
type agent struct {
	accounts      accounts
	identity      identity
	groups        cgroups
	reaper        *reaper
	spawner       spawner
	shells        shellPool
	processes     processTable
	interpreters  interpreters
	ends          unseenEnds
	trust         trustStore
	watches       keptWatches
	activity      activity
	imageFailures imageFailures
}

func newAgent() *agent {
	a := &agent{reaper: newReaper(), ends: make(unseenEnds, 64)}
	a.reaper.onOrphan = a.groups.removeEmptied
	a.watches.byID = make(map[string]*keptWatch)
	a.spawner = spawner{groups: &a.groups, reaper: a.reaper}
	a.shells.accounts = &a.accounts
	a.shells.identity = &a.identity
	a.shells.spawner = &a.spawner
	a.shells.burst.setProcessors = useProcessors
	a.shells.changed.L = &a.shells.mu
	return a
}

// Run serves the host for as long as the channel lasts. Its descriptors should
// be non-blocking, so that waiting for the host takes no thread.
func Run() error {
	if os.Getpid() != 1 {
		return errors.New("the agent runs only as the first process of a sandbox")
	}
	ignoreSignals()
	a := newAgent()
	go a.reaper.run()
	unix.CloseOnExec(guest.ChannelInFD)
	unix.CloseOnExec(guest.ChannelOutFD)
	unix.CloseOnExec(guest.ImageFailuresFD)
	if err := unix.SetNonblock(guest.ImageFailuresFD, true); err != nil {
		return fmt.Errorf("the count of image failures: %w", err)
	}
	fromHost := os.NewFile(guest.ChannelInFD, "from host")
	toHost := os.NewFile(guest.ChannelOutFD, "to host")
	return wire.Serve(fromHost, toHost, a.handle)
}

// ignoreSignals gives signals their default action, which for PID 1 is nothing.
// Unlike SIG_IGN that is not inherited, and each child is spared resetting a handler.
func ignoreSignals() {
	const (
		lastSignal = 64
		// setxidSignal makes a call on all threads.
		setxidSignal = 33
	)
	// Go's runtime needs its handlers for these.
	handled := []unix.Signal{unix.SIGSEGV, unix.SIGBUS, unix.SIGFPE, unix.SIGURG, setxidSignal}
	// This ignores the three only when a process sends them, and not after a fault.
	signal.Ignore(unix.SIGSEGV, unix.SIGBUS, unix.SIGFPE)
	var defaultAction [4]uint64
	for number := unix.Signal(1); number <= lastSignal; number++ {
		if slices.Contains(handled, number) {
			continue
		}
		signal.Ignore(number)
		_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(number), uintptr(unsafe.Pointer(&defaultAction)), 0, 8, 0, 0)
	}
}

// prepare does the work that every sandbox of a template would otherwise repeat.
func (a *agent) prepare(setup *guest.Setup, _ *wire.Stream) error {
	a.accounts.defaults = setup.Defaults
	prepareImage(&a.accounts)
	if err := a.groups.prepare(setup.MaxProcesses); err != nil {
		return fmt.Errorf("cgroups: %w", err)
	}
	if err := a.identity.prepare(setup); err != nil {
		return fmt.Errorf("identity files: %w", err)
	}
	if err := reseed.Install(); err != nil {
		return fmt.Errorf("hooks: %w", err)
	}
	a.spawner.hookAllPrograms = setup.HookAllPrograms
	if setup.Preload != "" {
		if err := a.preload(setup.Preload); err != nil {
			return err
		}
	}
	a.shells.prepare()
	prepareJSON()
	return nil
}

// prepareJSON has package json study the types of a first command, which takes longer than a short command does.
func prepareJSON() {
	for _, message := range []any{
		&guest.Identity{},
		&guest.Command{Argv: []string{""}, Env: map[string]string{"": ""}, Attach: true, TimeoutMS: 1},
		&guest.Process{Exit: &guest.Exit{}},
	} {
		encoded, _ := json.Marshal(message) // Plain data always encodes, and decodes again.
		_ = json.Unmarshal(encoded, message)
	}
}

func (a *agent) limitProcesses(most *int, _ *wire.Stream) error {
	return a.groups.limit(*most, a.shells.groups())
}
