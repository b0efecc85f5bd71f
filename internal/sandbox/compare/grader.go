package compare

import (
	"cmp"
	"context"
	"errors"
	"io"
	"path"
	"strings"

	"ramet/internal/guest"
	"ramet/internal/guest/docker"
	"ramet/internal/sandbox"
	"ramet/internal/sandbox/session"
	"ramet/internal/storage/fsdiff"
	"ramet/internal/sys/errdefs"
)

// accountIn takes USER or USER:GROUP, or nothing for the default user.
func accountIn(trusted *fsdiff.Tree, defaults guest.Defaults, spec string) (account fsdiff.Account, found bool, err error) {
	user, _, _ := strings.Cut(cmp.Or(spec, defaults.User), ":")
	return trusted.Account(user)
}

// graderIn returns nil if the request has no grader.
func (r GradeRequest) graderIn(trusted *fsdiff.Tree, defaults guest.Defaults) (*fsdiff.Account, error) {
	if r.Grader == "" {
		return nil, nil
	}
	grader, found, err := accountIn(trusted, defaults, r.Grader)
	if err != nil {
		return nil, err
	}
	if !found {
		return nil, errdefs.Field("grader", "the snapshot has no user %.100q; give root, a number that no user has, or a user of the snapshot", r.Grader)
	}
	user, found, err := accountIn(trusted, defaults, r.Command.User)
	if err != nil {
		return nil, err
	}
	if r.Setup != "" && found && (user.UID == 0 || user.UID == grader.UID) {
		return nil, errdefs.Field("user", "the setup would run as root or as the grader, and could read the hidden files; give another user, such as nobody")
	}
	return &grader, nil
}

// runnerIn says where the request's lines will look for programs and modules.
func (r GradeRequest) runnerIn(trusted *fsdiff.Tree, origin sandbox.Origin) (fsdiff.Runner, error) {
	user, _, err := accountIn(trusted, origin.Defaults, cmp.Or(r.Grader, r.Command.User)) // The agent refuses a user that is missing.
	if err != nil {
		return fsdiff.Runner{}, err
	}
	dir := r.Command.Dir
	if dir == "~" || strings.HasPrefix(dir, "~/") {
		dir = user.Home + dir[1:]
	}
	runner := fsdiff.Runner{Dir: absolute(cmp.Or(origin.Defaults.Dir, user.Home), dir), Line: r.Setup + "\n" + r.Command.Line}
	dirsIn := func(variable, usual string) (dirs []string) {
		value := cmp.Or(r.Command.Env[variable], origin.Env[variable], origin.Defaults.Env[variable], usual)
		for dir := range strings.SplitSeq(value, ":") {
			dirs = append(dirs, absolute(runner.Dir, dir))
		}
		return dirs
	}
	loginShellDirs := []string{absolute(user.Home, "bin"), absolute(user.Home, ".local/bin")}
	runner.ProgramDirs = append(dirsIn("PATH", guest.DefaultPath), loginShellDirs...)
	runner.ModuleDirs = dirsIn("PYTHONPATH", "")
	for _, file := range r.Hidden {
		runner.Hidden = append(runner.Hidden, file.Path)
	}
	return runner, nil
}

func absolute(dir, name string) string {
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join("/", dir, name)
}

var errSetuidStays = errdefs.New(errdefs.Conflict, "sudo cannot be turned off in this snapshot, which is of an older runtime; set files_only, or take the snapshot anew")

// dropSetuid closes sudo, su and their like to everything in the sandbox.
func dropSetuid(ctx context.Context, graded *session.Session) error {
	err := graded.DropSetuid(ctx)
	if errdefs.Is(err, errdefs.Conflict) { // The snapshot has an older agent.
		return remountWithoutSetuid(ctx, graded)
	}
	return graded.Explain(err)
}

// remountWithoutSetuid uses the image's own program.
func remountWithoutSetuid(ctx context.Context, graded *session.Session) error {
	command := guest.Command{
		Argv: []string{"mount", "-o", "remount,bind,nosuid", "/"},
		User: "root",
		Env:  map[string]string{"PATH": guest.DefaultPath},
	}
	return mustSucceed(ctx, graded, command, errSetuidStays)
}

var errDockerStaysOpen = errdefs.New(errdefs.Conflict, "Docker's socket cannot be closed to the graded work in this snapshot")

// restrictDocker leaves Docker to root, since it would give the work all that sudo does.
func restrictDocker(ctx context.Context, graded *session.Session) error {
	return graded.Explain(mustSucceed(ctx, graded, docker.Restrict(), errDockerStaysOpen))
}

// mustSucceed runs a command, and returns failure if its program is missing or fails.
func mustSucceed(ctx context.Context, graded *session.Session, command guest.Command, failure error) error {
	if err := graded.Prepare(&command, "", nil); err != nil {
		return err
	}
	output, err := graded.Run(ctx, command, nil)
	if errdefs.Is(err, errdefs.CommandNotFound) {
		return failure
	}
	if err != nil {
		return err
	}
	defer output.Close()
	for err == nil {
		_, err = output.Next()
	}
	if !errors.Is(err, io.EOF) {
		return err
	}
	if err := output.Process.Exit.ImageError(); err != nil {
		return err
	}
	if exit := output.Process.Exit; exit == nil || exit.Code != 0 {
		return failure
	}
	return nil
}
