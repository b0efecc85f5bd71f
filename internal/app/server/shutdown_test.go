package server

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

// installPrograms makes some shell scripts the only programs on the path.
func installPrograms(t *testing.T, scripts map[string]string) {
	dir := t.TempDir()
	for name, script := range scripts {
		if err := os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\n"+script+"\n"), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	t.Setenv("PATH", dir)
}

func TestHostIsGoingDown(t *testing.T) {
	// A shutdown signals every process of a session several times, and so can hit the program that the server has just started.
	const killedOnce = `[ -e "$0.ran" ] || { : >"$0.ran"; kill -TERM $$; }; `
	for name, each := range map[string]struct {
		programs map[string]string
		want     bool
	}{
		"no init system":             {nil, false},
		"systemd runs":               {map[string]string{"systemctl": "echo running", "runlevel": "echo N 5"}, false},
		"systemd has a failed unit":  {map[string]string{"systemctl": "echo degraded; exit 1"}, false},
		"systemd stops":              {map[string]string{"systemctl": "echo stopping; exit 1"}, true},
		"a halt":                     {map[string]string{"runlevel": "echo 2 0"}, true},
		"a reboot":                   {map[string]string{"runlevel": "echo 2 6"}, true},
		"a signal ends the question": {map[string]string{"systemctl": killedOnce + "echo stopping; exit 1"}, true},
		"systemctl always dies":      {map[string]string{"systemctl": "kill -TERM $$"}, false},
	} {
		t.Run(name, func(t *testing.T) {
			installPrograms(t, each.programs)
			if got := hostIsGoingDown(t.Context()); got != each.want {
				t.Fatalf("got %v, want %v", got, each.want)
			}
		})
	}
}

func TestShutdownHookRunsBeforeTheServersContextEnds(t *testing.T) {
	var hook shutdownHook
	asked, askToStop := context.WithCancel(t.Context())
	ctx, cancel := hook.delay(asked)
	defer cancel()
	stateInHook := errors.New("the hook has not run")
	hook.set(func() { stateInHook = ctx.Err() })
	askToStop()
	<-ctx.Done()
	if stateInHook != nil {
		t.Fatal(stateInHook)
	}
}

func TestClosersRunInReverseDespiteFailures(t *testing.T) {
	var stack closers
	var closed []string
	failure := errors.New("second")
	stack.pushFunc(func() { closed = append(closed, "first") })
	stack.push(func() error { return failure })
	stack.pushFunc(func() { closed = append(closed, "third") })
	if err := stack.closeAll(); !errors.Is(err, failure) {
		t.Fatalf("got %v, want the second closer's error", err)
	}
	if !slices.Equal(closed, []string{"third", "first"}) {
		t.Fatal(closed)
	}
}
