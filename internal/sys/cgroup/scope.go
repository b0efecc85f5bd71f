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
	systemdRun, lookErr := exec.LookPath("systemd-run")
	program, programErr := os.Executable()
	if _, err := Delegated("/"); err == nil || lookErr != nil || programErr != nil || os.Getenv(inScopeVariable) != "" {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	scope := []string{"--user", "--scope", "--quiet", "--collect", "--"}
	if exec.CommandContext(ctx, systemdRun, append(scope, "true")...).Run() == nil {
		_ = syscall.Exec(systemdRun, slices.Concat([]string{systemdRun}, scope, []string{program}, os.Args[1:]), append(os.Environ(), inScopeVariable+"=1"))
	}
}
