//go:build soak

package test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	ramet "ramet/sdk/go"
)

// promised is what a sandbox must hold: a log on its disk and the same in its memory, and an uploaded file.
type promised struct{ log, file string }

type soakSandbox struct {
	*ramet.Sandbox
	promised
}

// soakUser is one client. Its seed alone decides its steps, and it knows the right result of each.
type soakUser struct {
	ctx    context.Context
	client *ramet.Client
	name   string
	random *rand.Rand
	counts map[string]int
	trail  []string

	sandboxes []*soakSandbox
	// snapshot is the name of its one snapshot, if it has one, and saved what that holds.
	snapshot string
	saved    promised
	volume   string
}

var soakSteps = []struct {
	name   string
	weight int
	do     func(*soakUser, *soakSandbox) error
}{
	{"append", 22, (*soakUser).append}, {"check", 14, (*soakUser).check}, {"outcome", 8, (*soakUser).outcome}, {"stream", 3, (*soakUser).stream},
	{"upload", 12, (*soakUser).upload}, {"download", 12, (*soakUser).download}, {"volume", 6, (*soakUser).appendToVolume}, {"describe", 5, (*soakUser).describe},
	{"create", 4, (*soakUser).create}, {"fork", 3, (*soakUser).fork}, {"delete", 3, (*soakUser).delete}, {"pause", 3, (*soakUser).pause}, {"resume", 2, (*soakUser).resume},
	{"snapshot", 1, (*soakUser).takeSnapshot}, {"rollback", 1, (*soakUser).rollBack}, {"restore", 1, (*soakUser).restore},
}

func (u *soakUser) begin() error {
	return cmp.Or(errorOf(u.client.CreateVolume(u.ctx, u.name, 16)), errorOf(u.client.VolumeFiles(u.name).Write(u.ctx, "log", []byte{})), u.create(nil))
}

func (u *soakUser) step() error {
	for drawn, i := u.random.IntN(100), 0; ; i++ {
		if drawn -= soakSteps[i].weight; drawn < 0 {
			step, on := soakSteps[i], u.sandboxes[u.random.IntN(len(u.sandboxes))]
			u.counts[step.name]++
			u.trail = append(u.trail, step.name+" "+on.ID)
			return step.do(u, on)
		}
	}
}

func (u *soakUser) end() (err error) {
	for _, s := range u.sandboxes {
		err = cmp.Or(err, u.discard(s))
	}
	if u.snapshot != "" {
		err = cmp.Or(err, u.client.DeleteSnapshot(u.ctx, u.snapshot))
	}
	return cmp.Or(err, u.client.DeleteVolume(u.ctx, u.name, false))
}

func (u *soakUser) word() string { return fmt.Sprint(len(u.trail), ",") }

func same(what string, got, want any, err error) error {
	if err == nil && fmt.Sprint(got) != fmt.Sprint(want) {
		err = fmt.Errorf("%s is %.2000q, and not %.2000q", what, fmt.Sprint(got), fmt.Sprint(want))
	}
	return err
}

func (u *soakUser) expect(s *soakSandbox, line, stdout string) error {
	result, err := s.Run(u.ctx, line)
	return same(line, []any{result.Outcome, result.ExitCode, result.Stdout, result.Stderr}, []any{ramet.Exited, 0, stdout, ""}, err)
}

func (u *soakUser) append(s *soakSandbox) error {
	s.log += u.word()
	return u.expect(s, "printf "+u.word()+" >>log; printf "+u.word()+" >>/dev/shm/log; read -r all <log; echo $all", s.log+"\n")
}

func (u *soakUser) check(s *soakSandbox) error {
	return u.expect(s, `for f in log /dev/shm/log /shared/log; do all=; [ ! -f $f ] || read -r all <$f; echo "$all"; done`, s.log+"\n"+s.log+"\n"+u.volume+"\n")
}

func (u *soakUser) appendToVolume(s *soakSandbox) error {
	u.volume += u.word()
	err := u.expect(s, "printf "+u.word()+" >>/shared/log", "")
	content, readErr := u.client.VolumeFiles(u.name).Read(u.ctx, "log")
	return cmp.Or(err, same("the volume's log", string(content), u.volume, readErr))
}

func (u *soakUser) outcome(s *soakSandbox) error {
	code := u.random.IntN(256)
	command, want := ramet.Command{Line: "exit " + itoa(code)}, []any{ramet.Exited, code}
	switch u.random.IntN(3) {
	case 0:
		command.Line, want = "kill -TERM $$", []any{ramet.Signaled, 143}
	case 1:
		command.Line, command.Timeout, want = "exec sleep 1000", 50*time.Millisecond, []any{ramet.TimedOut, 137}
	}
	result, err := s.Exec(u.ctx, command)
	return same(command.Line, []any{result.Outcome, result.ExitCode}, want, err)
}

func (u *soakUser) stream(s *soakSandbox) error {
	sent := string(randomBytes(u.random.Int64N(300_000), byte(u.random.Uint32())))
	var echoed strings.Builder
	exit, err := s.Stream(u.ctx, ramet.Command{Line: "exec cat"}, ramet.Streams{Stdin: strings.NewReader(sent), Stdout: &echoed})
	return same("the echo", []any{exit.ExitCode, echoed.Len(), echoed.String() == sent}, []any{0, len(sent), true}, err)
}

func (u *soakUser) upload(s *soakSandbox) error {
	s.file = strings.Repeat(u.word(), 1+u.random.IntN(10_000))
	return again(u.ctx, func() error { return errorOf(s.Files().Write(u.ctx, "file", []byte(s.file))) })
}

func (u *soakUser) download(s *soakSandbox) error {
	return again(u.ctx, func() error {
		content, err := s.Files().Read(u.ctx, "file")
		if s.file == "" && ramet.Is(err, ramet.NotFound) {
			return nil
		} else if errors.Is(err, io.ErrUnexpectedEOF) {
			err = &ramet.ConnectionError{Err: err}
		}
		return same("the file", string(content), s.file, err)
	})
}

func (u *soakUser) describe(s *soakSandbox) error {
	now, err := u.client.Get(u.ctx, s.ID)
	if err != nil {
		return err
	}
	return same("its end and its notice", now.EndReason+now.Notice, "", nil)
}

// add keeps three at most.
func (u *soakUser) add(made *ramet.Sandbox, holds promised, err error) error {
	if err != nil {
		return err
	} else if u.sandboxes = append(u.sandboxes, &soakSandbox{made, holds}); len(u.sandboxes) > 3 {
		return u.delete(u.sandboxes[0])
	}
	return nil
}

func (u *soakUser) make(snapshot string, holds promised) error {
	made, err := u.client.Create(u.ctx, ramet.CreateOptions{TTL: 2 * time.Hour, Snapshot: snapshot, Mounts: []ramet.Mount{{Volume: u.name, Path: "/shared"}}})
	return u.add(made, holds, err)
}

func (u *soakUser) create(*soakSandbox) error { return u.make("", promised{}) }

func (u *soakUser) restore(*soakSandbox) error { return u.make(u.snapshot, u.saved) }

func (u *soakUser) fork(s *soakSandbox) error {
	children, err := s.Fork(u.ctx, ramet.ForkOptions{Count: 1 + u.random.IntN(2), TTL: 2 * time.Hour})
	for _, child := range children {
		err = cmp.Or(err, u.add(child, s.promised, nil))
	}
	return err
}

func (u *soakUser) discard(s *soakSandbox) error { return cmp.Or(u.check(s), s.Delete(u.ctx)) }

func (u *soakUser) delete(s *soakSandbox) error {
	u.sandboxes = slices.DeleteFunc(u.sandboxes, func(other *soakSandbox) bool { return other == s })
	if err := u.discard(s); err != nil || len(u.sandboxes) > 0 {
		return err
	}
	return u.create(nil)
}

func (u *soakUser) pause(s *soakSandbox) error {
	now, err := s.Pause(u.ctx, ramet.PauseOptions{})
	if err != nil {
		return err
	}
	return same("its state", now.State, ramet.Paused, nil)
}

func (u *soakUser) resume(s *soakSandbox) error {
	now, err := s.Resume(u.ctx, ramet.ResumeOptions{})
	if err != nil {
		return err
	}
	return same("its state", now.State, ramet.Running, nil)
}

func (u *soakUser) takeSnapshot(s *soakSandbox) error {
	earlier := u.snapshot
	u.snapshot, u.saved = fmt.Sprint(u.name, "-", len(u.trail)), s.promised
	err := again(u.ctx, func() error {
		if _, err := u.client.GetSnapshot(u.ctx, u.snapshot); !ramet.Is(err, ramet.NotFound) {
			return err
		}
		return errorOf(s.Snapshot(u.ctx, ramet.SnapshotOptions{Name: u.snapshot}))
	})
	if err != nil || earlier == "" {
		return err
	}
	return u.client.DeleteSnapshot(u.ctx, earlier)
}

func (u *soakUser) rollBack(s *soakSandbox) error {
	if u.snapshot == "" {
		return u.takeSnapshot(s)
	}
	s.promised = u.saved
	return again(u.ctx, func() error { return errorOf(s.RollBack(u.ctx, u.snapshot)) })
}
