package agent

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// Starting bash takes several times as long as all else in running a command,
// so one is started ahead. It is a new process that runs one command, and is
// `bash -c LINE` in every respect:
//
//   - It is started as `bash -c PLACEHOLDER`, with BASH_ENV naming a pipe. Bash
//     reads that file after it has initialised, and before it looks at its argument.
//   - The agent writes the line over the placeholder, and sends through the pipe
//     the few settings that differ from one command to the next.
//
// Feeding the line to `eval` would be simpler, but changes error messages, and
// hides the program's own signals and pid behind a shell.
type waitingShell struct {
	program string

	mu sync.Mutex
	// works is the state of the shell's files in which the trick was seen to work.
	works   *shellFiles
	ready   []*readyShell
	timer   *time.Timer
	takenAt time.Time
	// restores is the count at the last command. Two shells are kept, but after the
	// first command of a restore only one, so that forks that run one need start none.
	restores uint64
	keepTwo  bool
	// busy is set while a shell is being started, and changed tells of its end.
	busy    bool
	changed sync.Cond
	absence absence
}

type readyShell struct {
	*spawned
	account  *account
	settings int // the write end of its pipe
	dirInode uint64
	files    shellFiles
	line     uintptr // where the placeholder lies
}

// shellFiles are the files whose change makes a waiting shell out of date.
type shellFiles [3]fileVersion

func shellFilesOf(program string) shellFiles {
	if program == staticBash {
		return shellFiles{versionOf(program)}
	}
	return shellFiles{versionOf(program), versionOf("/etc/ld.so.cache"), versionOf("/etc/ld.so.preload")}
}

const maxWaitingLine = 4000

var placeholder = fmt.Sprintf("%-*s", maxWaitingLine, ": waiting for a command")

// startupVariable matches the names that bash or the C library read as they
// start, or treat specially, and those that bash cannot export.
var startupVariable = regexp.MustCompile(`^(BASH|COMP|EPOCH|GLIBC_|HIST|HOST|LANG|LC_|LD_|LOC|MALLOC_|OPT|POSIX|PS[0-4]|SHELLOPTS|SSH|TERM)|` +
	`^(_|DIRSTACK|ENV|E?UID|FUNCNAME|GROUPS|IFS|LINENO|MACHTYPE|(OLD)?PWD|OSTYPE|PIPESTATUS|PPID|S?RANDOM|SECONDS|SHLVL|CDPATH|GLOBIGNORE)$|` +
	`^[0-9]|[^A-Za-z0-9_]`)

// prepareShell tries the trick on this image's bash, and leaves a shell waiting if it works.
func (a *agent) prepareShell() {
	var best launch
	best.useShell("")
	a.shell.program, a.shell.changed.L = best.program, &a.shell.mu
	if _, taken := a.accounts.defaults.Env["BASH_ENV"]; taken || best.argv[0] != bash {
		return
	}
	files := shellFilesOf(best.program)
	probe, err := a.startShell(best.program)
	if err != nil {
		return
	}
	defer a.discardShell(probe)
	if probe.release(`echo "$HOSTNAME"`, "HOSTNAME=probe") != nil {
		return
	}
	_ = probe.outputs[0].SetReadDeadline(time.Now().Add(time.Minute))
	if answer, _ := io.ReadAll(io.LimitReader(probe.outputs[0], 100)); string(answer) != "probe\n" {
		return
	}
	a.shell.mu.Lock()
	a.shell.works, a.shell.timer = &files, time.AfterFunc(time.Hour, a.replenishShells)
	a.shell.mu.Unlock()
	a.replenishShells()
	// Let it reach its pipe, so that no sandbox has to finish the start.
	for range 1000 {
		if len(a.shell.ready) == 0 || a.shell.ready[0].isWaiting() {
			return
		}
		time.Sleep(time.Millisecond)
	}
}

// useWaitingShell runs a line in the waiting shell, if that makes no difference.
func (a *agent) useWaitingShell(l *launch, line string) *spawned {
	if l.stdin || l.terminal != nil || len(line) >= maxWaitingLine || strings.IndexAny(line, "-+") == 0 {
		return nil
	}
	if l.login && (a.shell.program != staticBash || strings.Contains(line, "login_shell") || strings.Contains(line, "logout")) {
		return nil
	}
	settings, ok := a.shellSettings(l, line)
	if !ok {
		return nil
	}
	shell := a.takeShell(l.account)
	if shell == nil {
		return nil
	}
	if l.dir != l.account.resolve("") || l.dirInode != shell.dirInode {
		settings = "cd -P " + quote(l.dir) + " || exit 126\nunset OLDPWD\nexport OLDPWD\n" + settings
	}
	if !a.reaper.untouched(shell.child) || shell.release(line, settings) != nil {
		go a.discardShell(shell)
		return nil
	}
	return shell.spawned
}

// readProfiles is what bash -l does as it starts. The shell still does not count as a login shell, and so reads no
// ~/.bash_logout. Only the profiles of the built-in templates, which have the static bash, are known not to ask.
const readProfiles = `[ -r /etc/profile ] && . /etc/profile
if [ -r ~/.bash_profile ]; then . ~/.bash_profile; elif [ -r ~/.bash_login ]; then . ~/.bash_login; elif [ -r ~/.profile ]; then . ~/.profile; fi
if [ -r "${BASH_ENV-}" ]; then . "$BASH_ENV"; fi
`

func (a *agent) shellSettings(l *launch, line string) (string, bool) {
	var script strings.Builder
	fmt.Fprintf(&script, "RANDOM=%d SECONDS=0 BASH_EXECUTION_STRING=%s\n", a.identity.random(), quote(line))
	if _, inherited := l.env["HOSTNAME"]; !inherited {
		var system unix.Utsname
		_ = unix.Uname(&system) // It fails only for a bad address.
		fmt.Fprintf(&script, "HOSTNAME=%s\n", quote(unix.ByteSliceToString(system.Nodename[:])))
	}
	defaults := defaultEnv(l.account)
	for name, value := range l.env {
		if usual, ok := defaults[name]; ok && usual == value {
			continue
		}
		if startupVariable.MatchString(name) {
			return "", false
		}
		fmt.Fprintf(&script, "export %s=%s\n", name, quote(value))
	}
	if l.login {
		script.WriteString(readProfiles)
	}
	const pipeSize = 32 << 10 // More could block the agent.
	return script.String(), script.Len() < pipeSize
}

func quote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

func (a *agent) takeShell(who *account) *readyShell {
	w := &a.shell
	w.mu.Lock()
	defer w.mu.Unlock()
	for w.busy && len(w.ready) == 0 {
		w.changed.Wait() // That one has a head start on a new one.
	}
	if w.works == nil || (len(w.ready) > 0 && w.ready[0].account.name != who.name) {
		return nil
	}
	files := shellFilesOf(w.program)
	if files[0] != w.works[0] {
		w.works = nil // Another bash may work differently.
	} else {
		restores := a.identity.restores.Load()
		hurried := time.Since(w.takenAt) < hurriedGap
		w.absence.dismissed = false
		w.works, w.takenAt, w.keepTwo, w.restores = &files, time.Now(), restores == w.restores, restores
		if hurried && w.keepTwo {
			w.timer.Reset(0)
		} else {
			w.timer.Reset(replenishDelay)
		}
	}
	for len(w.ready) > 0 {
		shell := w.ready[0]
		w.ready = w.ready[1:]
		if shell.files == files && reflect.DeepEqual(shell.account, who) {
			return shell
		}
		go a.discardShell(shell)
	}
	return nil
}

const (
	// replenishDelay keeps the start of the next shell out of the way of a short
	// command, and spares it a sandbox that runs one command and is deleted.
	replenishDelay = 20 * time.Millisecond
	// When commands follow each other within hurriedGap, shells are started at
	// once, so that one starts up while the other is used.
	hurriedGap = 40 * time.Millisecond
)

func (a *agent) replenishShells() {
	w := &a.shell
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.busy {
		return
	}
	w.busy = true
	defer func() { w.busy = false }()
	for w.works != nil && !w.absence.holds() && (len(w.ready) == 0 || (len(w.ready) == 1 && w.keepTwo)) {
		files := w.works
		w.mu.Unlock()
		shell, err := a.startShell(w.program)
		w.mu.Lock()
		w.changed.Broadcast()
		if err != nil {
			return // Without one, commands start the ordinary way.
		}
		shell.files = *files
		w.ready = append(w.ready, shell)
	}
}

func (a *agent) startShell(program string) (*readyShell, error) {
	who, err := a.accounts.lookup("")
	if err != nil {
		return nil, err
	}
	var theirs closers
	defer theirs.close()
	settings, fd, err := theirs.pipe(who, readEnd)
	if err != nil {
		return nil, err
	}
	l := &launch{account: who, env: defaultEnv(who), dir: who.resolve(""), extraFD: []uintptr{uintptr(fd)}}
	l.program, l.argv = program, []string{bash, "-c", placeholder}
	l.env["BASH_ENV"] = "/dev/fd/3"
	dir := versionOf(l.dir)
	started, err := a.spawn(l)
	if err != nil {
		return nil, errors.Join(err, unix.Close(settings))
	}
	shell := &readyShell{spawned: started, account: who, settings: settings, dirInode: dir.inode}
	for attempt := 0; !shell.findPlaceholder(); attempt++ {
		if attempt == 100 || !a.reaper.untouched(shell.child) {
			a.discardShell(shell)
			return nil, errors.New("the shell's argument is not where it should be")
		}
		time.Sleep(100 * time.Microsecond) // The exec is still under way.
	}
	return shell, nil
}

func (a *agent) discardShell(shell *readyShell) {
	shell.group.kill()
	<-shell.exited
	shell.closeSettings()
	shell.closeFiles()
	a.groups.remove(shell.group, nil)
}

// stat returns the fields of /proc/PID/stat, numbered as in proc(5).
func (s *readyShell) stat() []string {
	content := readSmall(fmt.Sprintf("/proc/%d/stat", s.pid))
	fields := strings.Fields("- - - " + string(content[bytes.LastIndexByte(content, ')')+1:]))
	return append(fields, make([]string, 53)...)
}

// isWaiting reports whether the shell is asleep with its settings open.
func (s *readyShell) isWaiting() bool {
	return unix.Access(fmt.Sprintf("/proc/%d/fd/4", s.pid), unix.F_OK) == nil && s.stat()[3] == "S"
}

func (s *readyShell) findPlaceholder() bool {
	const argEnd = 49
	end, _ := strconv.ParseUint(s.stat()[argEnd], 10, 64)
	s.line = uintptr(end) - maxWaitingLine - 1
	found := make([]byte, maxWaitingLine)
	if s.transfer(unix.ProcessVMReadv, found) != nil || string(found) != placeholder {
		return false
	}
	return s.setLine(strings.TrimSpace(placeholder)) == nil // Keeps the padding out of ps.
}

func (s *readyShell) setLine(line string) error {
	padded := make([]byte, maxWaitingLine)
	copy(padded, line)
	return s.transfer(unix.ProcessVMWritev, padded)
}

func (s *readyShell) transfer(call func(int, []unix.Iovec, []unix.RemoteIovec, uint) (int, error), data []byte) error {
	n, err := call(s.pid, []unix.Iovec{{Base: &data[0], Len: uint64(len(data))}}, []unix.RemoteIovec{{Base: s.line, Len: len(data)}}, 0)
	if err == nil && n < len(data) {
		err = io.ErrShortWrite
	}
	return err
}

// release lets the shell run. On an error it has not been let go.
func (s *readyShell) release(line, settings string) error {
	if err := s.setLine(line); err != nil {
		return err
	}
	// The last command leaves $_ as a new shell has it.
	if _, err := unix.Write(s.settings, []byte("unset BASH_ENV\nexec 3<&-\n"+settings+"\n: "+bash+"\n")); err != nil {
		return err
	}
	s.closeSettings()
	return nil
}

func (s *readyShell) closeSettings() {
	_ = unix.Close(s.settings)
	s.settings = -1
}
