package agent

import (
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"ramet/internal/guest"
	"ramet/internal/sys/errdefs"
)

const (
	bash = "/bin/bash"
	// staticBash is the same shell, and starts in a third of the time.
	staticBash = "/bin/bash-static"
)

// launch is everything that a new process is made from.
type launch struct {
	account  *account
	program  string
	argv     []string
	env      map[string]string
	dir      string
	dirInode uint64
	login    bool
	stdin    bool
	terminal *guest.TerminalSize
	extraFD  []uintptr
}

// describeLaunch settles all but the program.
func (a *agent) describeLaunch(command *guest.Command) (*launch, error) {
	who, err := a.accounts.lookup(command.User)
	if err != nil {
		return nil, err
	}
	l := &launch{
		account:  who,
		env:      commandEnv(who, command),
		dir:      who.resolve(command.Dir),
		login:    command.Login,
		stdin:    command.Stdin,
		terminal: command.Terminal,
	}
	maps.Copy(l.env, a.trust.withBundleEnv(command.Env))
	if hasOwnPath(who.imageEnv) {
		l.env[keptPath] = l.env["PATH"]
	}
	var dir unix.Stat_t
	err = unix.Stat(l.dir, &dir)
	switch {
	case err == nil && dir.Mode&unix.S_IFMT == unix.S_IFDIR:
		l.dirInode = dir.Ino
	case command.Dir != "":
		return nil, errdefs.Field("cwd", "%q is not a directory in the sandbox", l.dir)
	default:
		l.dir = "/" // The account has no home.
	}
	return l, nil
}

func (a *agent) spawnCommand(command *guest.Command) (*spawned, *account, error) {
	l, err := a.describeLaunch(command)
	if err != nil {
		return nil, nil, err
	}
	if command.Argv == nil && !a.shells.conflictsWith(command) {
		if started := a.shells.run(l, command.Line); started != nil {
			return started, l.account, nil
		}
	}
	if command.Argv == nil {
		l.useShell(command.Line)
	} else if err := l.useArgv(command.Argv); err != nil {
		return nil, nil, err
	}
	started, err := a.spawner.spawn(l)
	return started, l.account, err
}

func (l *launch) useArgv(argv []string) (err error) {
	l.argv = argv
	l.program, err = findProgram(argv[0], l.env["PATH"], l.dir)
	return err
}

// useShell runs a line with the best shell that the image has.
func (l *launch) useShell(line string) {
	name := bash
	switch {
	case unix.Access(staticBash, unix.X_OK) == nil:
		l.program = staticBash
	case unix.Access(bash, unix.X_OK) == nil:
		l.program = bash
	default:
		name = "/bin/sh"
		l.program = name
	}
	if l.login {
		l.argv = []string{name, "-l", "-c", line}
	} else {
		l.argv = []string{name, "-c", line}
	}
}

// throughShell returns a launch in which a shell enters the directory and starts the program.
func (l *launch) throughShell() *launch {
	indirect := *l
	indirect.dir = "/"
	indirect.program = "/bin/sh"
	indirect.argv = append([]string{indirect.program, "-c", `cd -P "$0" && unset OLDPWD && exec "$@"`, l.dir, l.program}, l.argv[1:]...)
	return &indirect
}

// environ returns the variables in the order of their names.
func (l *launch) environ() []string {
	env := make([]string, 0, len(l.env))
	for _, name := range slices.Sorted(maps.Keys(l.env)) {
		env = append(env, name+"="+l.env[name])
	}
	return env
}

// defaultEnv has the variables that all of an account's commands have in common.
func defaultEnv(who *account) map[string]string {
	env := map[string]string{"PATH": guest.DefaultPath, "HOME": who.home}
	if !who.containerEnv {
		maps.Copy(env, loginEnv(who))
	}
	maps.Copy(env, who.imageEnv)
	return env
}

func loginEnv(who *account) map[string]string {
	return map[string]string{"USER": who.name, "LOGNAME": who.name, "SHELL": who.shell, "LANG": "C.UTF-8"}
}

// commandEnv has the variables that a command gets unless it has its own.
func commandEnv(who *account, command *guest.Command) map[string]string {
	env := make(map[string]string)
	if who.containerEnv {
		env["HOSTNAME"] = currentHostname()
	}
	if command.Login {
		maps.Copy(env, loginEnv(who))
	}
	if command.Terminal != nil {
		env["SHELL"] = who.shell // Programs in a terminal open further shells by it.
	}
	maps.Copy(env, defaultEnv(who))
	if command.Terminal != nil {
		env["TERM"] = "xterm-256color"
	}
	return env
}

func currentHostname() string {
	var system unix.Utsname
	_ = unix.Uname(&system) // It fails only for a bad address.
	return unix.ByteSliceToString(system.Nodename[:])
}

func findProgram(name, searchPath, dir string) (string, error) {
	if strings.Contains(name, "/") {
		return name, nil
	}
	for entry := range strings.SplitSeq(searchPath, ":") {
		candidate := path.Join(entry, name)
		if !path.IsAbs(candidate) {
			candidate = path.Join(dir, candidate)
		}
		if info, err := os.Stat(candidate); err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 {
			return candidate, nil
		}
	}
	return "", errdefs.New(errdefs.CommandNotFound, "%s: command not found", name)
}
