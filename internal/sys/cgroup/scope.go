package cgroup

import (
	"context"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"time"
)

const inScopeVariable = "RAMET_IN_SCOPE"

// EnterScope starts this program again under its user's own systemd, whose cgroups are delegated where a login's are not.
// It returns if that is not needed or not possible.
func EnterScope(ctx context.Context) {
	if os.Getenv(inScopeVariable) != "" {
		return
	}
	if _, err := Delegated("/"); err == nil {
		return
	}
	systemdRun, err := exec.LookPath("systemd-run")
	if err != nil {
		return
	}
	program, err := os.Executable()
	if err != nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	// There is no way back from the exec, so a harmless program tries the scope first.
	scope := []string{"--user", "--scope", "--quiet", "--collect", "--"}
	if err := exec.CommandContext(ctx, systemdRun, append(scope, "true")...).Run(); err != nil {
		return
	}
	argv := slices.Concat([]string{systemdRun}, scope, []string{program}, os.Args[1:])
	_ = syscall.Exec(systemdRun, argv, append(os.Environ(), inScopeVariable+"=1")) // The caller then goes on without a scope.
}
