package agent

import (
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// shellPool keeps one or two shells waiting, since starting bash takes several times as long as all else
// in running a command. Each is a new process that runs one command, and is `bash -c LINE` in every respect:
//
//   - It is started as `bash -c PLACEHOLDER`, with BASH_ENV naming a pipe. Bash
//     reads that file after it has initialised, and before it looks at its argument.
//   - The agent writes the line over the placeholder, and sends through the pipe
//     the few settings that differ from one command to the next.
//
// Feeding the line to `eval` would be simpler, but changes error messages, and
// hides the program's own signals and pid behind a shell.
type shellPool struct {
	accounts *accounts
	identity *identity
	spawner  *spawner
	program  string
	burst    burst

	mu sync.Mutex
	// works is the state of the shell's files in which this was seen to work. While it is nil, no shell is kept.
	works *shellFiles
	ready []*readyShell
	// timer calls replenish.
	timer   *time.Timer
	takenAt time.Time
	// restores is the count at the last command. Two shells are kept, but after the
	// first command of a restore only one, so that forks that run one command need start none.
	restores uint64
	keepTwo  bool
	// busy is set while a shell is being started, and changed tells of its end.
	busy       bool
	changed    sync.Cond
	suspension suspension
}

// shellFiles are the files whose change makes a waiting shell out of date.
type shellFiles [3]fileVersion

func shellFilesOf(program string) shellFiles {
	if program == staticBash {
		return shellFiles{versionOf(program)}
	}
	return shellFiles{versionOf(program), versionOf("/etc/ld.so.cache"), versionOf("/etc/ld.so.preload")}
}

// startupVariable matches the names that bash or the C library read as they
// start, or treat specially, and those that bash cannot export.
var startupVariable = regexp.MustCompile(`^(BASH|COMP|EPOCH|GLIBC_|HIST|HOST|LANG|LC_|LD_|LOC|MALLOC_|OPT|POSIX|PS[0-4]|SHELLOPTS|SSH|TERM)|` +
	`^(_|DIRSTACK|ENV|E?UID|FUNCNAME|GROUPS|IFS|LINENO|MACHTYPE|(OLD)?PWD|OSTYPE|PIPESTATUS|PPID|S?RANDOM|SECONDS|SHLVL|CDPATH|GLOBIGNORE)$|` +
	`^[0-9]|[^A-Za-z0-9_]`)

// prepare leaves a shell waiting, if this image's bash allows that.
func (w *shellPool) prepare() {
	var best launch
	best.useShell("")
	w.program = best.program
	_, hasBashEnv := w.accounts.defaults.Env["BASH_ENV"]
	if hasBashEnv || best.argv[0] != bash {
		return
	}
	files := shellFilesOf(w.program)
	probe, err := w.start()
	if err != nil {
		return
	}
	defer w.discard(probe)
	if !probe.passesTrial() {
		return
	}
	w.mu.Lock()
	w.works = &files
	w.timer = time.AfterFunc(time.Hour, w.replenish)
	w.mu.Unlock()
	w.replenish()
	// Let the shell reach its pipe, so that no sandbox has to finish its start.
	for range 1000 {
		if len(w.ready) == 0 || w.ready[0].isWaiting() {
			return
		}
		time.Sleep(time.Millisecond)
	}
}

// run runs a line in a waiting shell. It returns nil if there is none, or if the command could tell the difference.
func (w *shellPool) run(l *launch, line string) *spawned {
	if !w.suits(l, line) {
		return nil
	}
	settings, ok := w.settingsFor(l, line)
	if !ok {
		return nil
	}
	shell := w.take(l.account)
	if shell == nil {
		return nil
	}
	if l.dir != l.account.resolve("") || l.dirInode != shell.dirInode {
		settings = "cd -P " + quote(l.dir) + " || exit 126\nunset OLDPWD\nexport OLDPWD\n" + settings
	}
	if !w.spawner.reaper.untouched(shell.child) {
		go w.discard(shell)
		return nil
	}
	if err := shell.release(line, settings); err != nil {
		go w.discard(shell)
		return nil
	}
	return shell.spawned
}

func (w *shellPool) suits(l *launch, line string) bool {
	if l.stdin || l.terminal != nil || len(line) >= maxWaitingLine {
		return false
	}
	// A new bash would take such a line for options.
	if strings.IndexAny(line, "-+") == 0 {
		return false
	}
	if !l.login {
		return true
	}
	return w.program == staticBash && !strings.Contains(line, "login_shell") && !strings.Contains(line, "logout")
}

// readProfiles is what bash -l does as it starts. The shell still does not count as a login shell, and so reads no
// ~/.bash_logout. Only the profiles of the built-in templates, which have the static bash, are known not to ask.
const readProfiles = `[ -r /etc/profile ] && . /etc/profile
if [ -r ~/.bash_profile ]; then . ~/.bash_profile; elif [ -r ~/.bash_login ]; then . ~/.bash_login; elif [ -r ~/.profile ]; then . ~/.profile; fi
if [ -r "${BASH_ENV-}" ]; then . "$BASH_ENV"; fi
`

// settingsFor returns the script that gives a waiting shell a command's environment, if a script can.
func (w *shellPool) settingsFor(l *launch, line string) (string, bool) {
	var script strings.Builder
	fmt.Fprintf(&script, "RANDOM=%d SECONDS=0 BASH_EXECUTION_STRING=%s\n", w.identity.random(), quote(line))
	if _, inherited := l.env["HOSTNAME"]; !inherited {
		fmt.Fprintf(&script, "HOSTNAME=%s\n", quote(currentHostname()))
	}
	defaults := defaultEnv(l.account)
	for name, value := range l.env {
		if usual, ok := defaults[name]; ok && usual == value {
			continue
		}
		// Bash sets HOSTNAME as it starts, but never reads it.
		if name != "HOSTNAME" && startupVariable.MatchString(name) {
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

// take returns a shell that is up to date for an account, or nil.
func (w *shellPool) take(who *account) *readyShell {
	w.mu.Lock()
	defer w.mu.Unlock()
	for w.busy && len(w.ready) == 0 {
		w.changed.Wait() // That shell has a head start on a new one.
	}
	if w.works == nil || (len(w.ready) > 0 && w.ready[0].account.name != who.name) {
		return nil
	}
	files := shellFilesOf(w.program)
	if files[0] == w.works[0] {
		w.works = &files
		w.suspension.suspended = false
		w.scheduleReplenishLocked()
	} else {
		w.works = nil // Another bash may work differently.
	}
	for len(w.ready) > 0 {
		shell := w.ready[0]
		w.ready = w.ready[1:]
		if shell.files == files && reflect.DeepEqual(shell.account, who) {
			return shell
		}
		go w.discard(shell)
	}
	return nil
}

func (w *shellPool) scheduleReplenishLocked() {
	restores := w.identity.restores.Load()
	hurried := time.Since(w.takenAt) < hurriedGap
	w.takenAt = time.Now()
	w.keepTwo = restores == w.restores
	w.restores = restores
	w.burst.noteCommand(hurried)
	if hurried && w.keepTwo {
		w.timer.Reset(0)
	} else {
		w.timer.Reset(replenishDelay)
	}
}

const (
	// replenishDelay keeps the start of the next shell out of the way of a short
	// command, and spares it a sandbox that runs one command and is deleted.
	replenishDelay = 20 * time.Millisecond
	// When commands follow each other within hurriedGap, shells are started at
	// once, so that one starts up while the other is used.
	hurriedGap = 40 * time.Millisecond
)

func (w *shellPool) replenish() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.busy {
		return
	}
	w.busy = true
	defer func() { w.busy = false }()
	for w.needsShellLocked() {
		files := w.works
		w.mu.Unlock()
		shell, err := w.start()
		w.mu.Lock()
		w.changed.Broadcast()
		if err != nil {
			return // Without a waiting shell, commands start the ordinary way.
		}
		shell.files = *files
		w.ready = append(w.ready, shell)
	}
}

func (w *shellPool) needsShellLocked() bool {
	if w.works == nil || w.suspension.holds() {
		return false
	}
	return len(w.ready) == 0 || (len(w.ready) == 1 && w.keepTwo)
}

func (w *shellPool) start() (*readyShell, error) {
	who, err := w.accounts.lookup("")
	if err != nil {
		return nil, err
	}
	var theirs childFDs
	defer theirs.close()
	settings, fd, err := theirs.pipe(who, readEnd)
	if err != nil {
		return nil, err
	}
	l := &launch{
		account: who,
		program: w.program,
		argv:    []string{bash, "-c", placeholder},
		env:     defaultEnv(who),
		dir:     who.resolve(""),
		extraFD: []uintptr{uintptr(fd)},
	}
	l.env["BASH_ENV"] = "/dev/fd/3"
	dir := versionOf(l.dir)
	started, err := w.spawner.spawn(l)
	if err != nil {
		return nil, errors.Join(err, unix.Close(settings))
	}
	shell := &readyShell{spawned: started, account: who, settings: settings, dirInode: dir.inode}
	for attempt := 0; !shell.findPlaceholder(); attempt++ {
		if attempt == 100 || !w.spawner.reaper.untouched(shell.child) {
			w.discard(shell)
			return nil, errors.New("the shell's argument is not where it should be")
		}
		time.Sleep(100 * time.Microsecond) // The exec is still under way.
	}
	return shell, nil
}

// groups returns the cgroups of the waiting shells.
func (w *shellPool) groups() []cgroup {
	w.mu.Lock()
	defer w.mu.Unlock()
	var groups []cgroup
	for _, shell := range w.ready {
		groups = append(groups, shell.group)
	}
	return groups
}

func (w *shellPool) discard(shell *readyShell) {
	shell.group.kill()
	<-shell.exited
	shell.closeSettings()
	shell.closeFiles()
	w.spawner.groups.remove(shell.group, nil)
}
