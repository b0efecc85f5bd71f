package test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	ramet "ramet/sdk/go"
)

var usual = ramet.CreateOptions{}

func TestBaseTemplate(t *testing.T) {
	inSandbox(t, usual, func(t *testing.T, b *box) {
		equal(t, b.run(`echo $(id -un) $PWD $HOME $(sudo id -u 2>&1) $(nproc)`), "user /home/user /home/user 0 2")
		equal(t, b.run(`cat /etc/hostname; hostname`), b.sandbox.ID+"\n"+b.sandbox.ID)
		equal(t, b.run(`python3 -c 'print(6*7)'; node -p '6*7'`), "42\n42")
		b.run(`git --version && curl --version && pip --version && npm --version && ps && free`)
		b.run(`hash patch make jq rg less unzip ip && grep -q ' / ' /etc/mtab`)
		equal(t, []string{b.run("echo é | wc -m"), b.size()}, []string{"2", "2 1024 20480"})
	})
}

func TestCommandOptions(t *testing.T) {
	inSandbox(t, ramet.CreateOptions{Env: map[string]string{"A": "sandbox", "B": "sandbox"}}, func(t *testing.T, b *box) {
		awkward := "it's \"$(a)\" `b` \\ \n;*"
		equal(t, b.exec(ramet.Command{Argv: []string{"printf", "[%s]", awkward, ""}}).Stdout, "["+awkward+"][]")
		equal(t, b.exec(ramet.Command{Line: `printf %s "$A,$B"`, Env: map[string]string{"B": awkward}}).Stdout, "sandbox,"+awkward)
		equal(t, b.exec(ramet.Command{Argv: []string{"printenv", "a.b"}, Env: map[string]string{"a.b": "1"}}).Stdout, "1\n")
		b.run(`mkdir "it's here"`)
		for dir, want := range map[string]string{"/tmp": "/tmp", "it's here": "/home/user/it's here", "~": "/home/user"} {
			equal(t, b.exec(ramet.Command{Line: "pwd", Dir: dir}).Stdout, want+"\n")
		}
		for user, want := range map[string]string{"root": "0 0 /root", "1234": "1234 1234 /", "user:root": "1000 0 /home/user"} {
			equal(t, b.exec(ramet.Command{Line: "echo $(id -u) $(id -g) $PWD", User: user}).Stdout, want+"\n")
		}
		equal(t, b.exec(ramet.Command{Line: "echo out >/dev/stdout; echo err >/dev/stderr"}).Stderr, "err\n")
		equal(t, b.run("echo "+strings.Repeat("x", 100_000)+" | wc -c"), "100001")
	})
}

func TestBadCommandsAreRefusedByName(t *testing.T) {
	inSandbox(t, usual, func(t *testing.T, b *box) {
		for _, c := range []struct {
			command ramet.Command
			code    ramet.Code
			cause   string
		}{
			{ramet.Command{}, ramet.InvalidArgument, "command"},
			{ramet.Command{Line: "a", Argv: []string{"b"}}, ramet.InvalidArgument, "argv"},
			{ramet.Command{Line: "a\x00b"}, ramet.InvalidArgument, "NUL"},
			{ramet.Command{Line: strings.Repeat("x", 200_000)}, ramet.InvalidArgument, "131071"},
			{ramet.Command{Line: "true", Env: map[string]string{"a=b": ""}}, ramet.InvalidArgument, "env"},
			{ramet.Command{Line: "true", Dir: "/missing"}, ramet.InvalidArgument, "cwd"},
			{ramet.Command{Line: "true", User: "stranger"}, ramet.InvalidArgument, "stranger"},
			{ramet.Command{Line: "true", Timeout: -time.Second}, ramet.InvalidArgument, "timeout_ms"},
			{ramet.Command{Argv: []string{"no-such-program"}}, ramet.CommandNotFound, "no-such-program"},
			{ramet.Command{Argv: []string{"/etc/passwd"}}, ramet.PermissionDenied, "/etc/passwd"},
		} {
			refused(t, errorOf(b.step().Exec(bounded(t), c.command)), c.code, c.cause)
		}
		equal(t, b.run("echo fine"), "fine")
	})
}

func TestOutcomes(t *testing.T) {
	inSandbox(t, usual, func(t *testing.T, b *box) {
		for line, want := range map[string]string{
			"exit 7":          "exited 7 ",
			"no-such-program": "exited 127 ",
			"kill -TERM $$":   "signaled 143 SIGTERM",
			`python3 -c 'import os; os.kill(os.getpid(), 9)'`: "signaled 137 SIGKILL",
		} {
			result := b.exec(ramet.Command{Line: line})
			equal(t, fmt.Sprint(result.Outcome, " ", result.ExitCode, " ", result.Signal), want)
		}
		result := b.exec(ramet.Command{Line: "trap '' TERM; sleep 1000", Timeout: 200 * time.Millisecond})
		equal(t, result.Outcome, ramet.TimedOut)
		contains(t, result.Detail, "200ms")
	})
}

func TestCommandsInheritNothing(t *testing.T) {
	inSandbox(t, usual, func(t *testing.T, b *box) {
		const state = `echo "$X $PWD $(umask) $(ulimit -n) $(type -t f) $(trap) $(nice) $(grep -c 'SigIgn:.*[1-9]' /proc/self/status)"; ls /proc/$$/fd; true`
		before := b.run(state)
		b.run(`export X=1; cd /tmp; umask 077; ulimit -n 99; f() { :; }; trap '' INT; exec 7</etc/passwd`)
		equal(t, b.run(state), before)
		contains(t, before, "0\n1\n2")
	})
}

// The shell that is started ahead must be impossible to tell from one started on demand.
func TestWaitingShellIsLikeAnyOther(t *testing.T) {
	inSandbox(t, usual, func(t *testing.T, b *box) {
		const waiting = `pgrep -f '^/bin/bash -c : waiting for a command'`
		for _, line := range []string{
			`echo "$0 $# $- $? $_ $SHLVL $((SECONDS / 2)) $HOSTNAME $BASH_EXECUTION_STRING"`,
			`env | sort; ls /proc/$$/fd; declare -p OLDPWD; compgen -v; shopt; set -o`,
			"echo $LINENO\nno-such-program\ncat <<EOF\n$LINENO\nEOF",
			`if then`,
			`ps -o args= -p $$; true`,
			`-x`,
		} {
			for _, command := range []ramet.Command{{Line: line}, {Line: line, Dir: "/tmp", Env: map[string]string{"A": "'", "PATH": "/usr/bin"}}} {
				b.step()
				quiet := *b
				quiet.between = nil
				var pid string
				eventually(t, "a shell waits", func() bool {
					pid = quiet.exec(ramet.Command{Argv: []string{"sh", "-c", waiting + " | head -1"}}).Stdout
					return pid != ""
				})
				id := quiet.start(command)
				if line != "-x" {
					equal(t, fmt.Sprintln(quiet.process(id).PID), pid)
				}
				ahead := quiet.finish(id)
				command.StdinOpen = true // which a waiting shell cannot have
				onDemand := quiet.exec(command)
				ahead.DurationMS, onDemand.DurationMS = 0, 0
				equal(t, ahead, onDemand)
			}
		}
	})
}

func TestWaitingShellIsNeverStale(t *testing.T) {
	inSandbox(t, usual, func(t *testing.T, b *box) {
		const waiting = `'^/bin/bash -c : waiting'`
		awaitShell := "until pgrep -f " + waiting + " >/dev/null; do sleep 0.01; done; "
		// A line that names usermod ends the waiting shells, and so would wait for one for ever.
		b.run(awaitShell + "sudo gpasswd -a user audio")
		contains(t, b.run("id -nG"), "audio")
		b.run(awaitShell + "sudo sh -c 'mv /home/user /home/old; mkdir /home/user; touch /home/user/new'")
		equal(t, b.run("ls"), "new")
		for _, signal := range []string{"KILL", "STOP"} {
			b.run(awaitShell + "pkill -" + signal + " -f " + waiting + "; sleep 0.2")
			equal(t, b.run("echo fine"), "fine")
		}
		b.run(awaitShell + "sudo hostname renamed")
		b.run(`test "$HOSTNAME" = "$(hostname)"`)
		b.run(awaitShell + "sudo rm /bin/bash-static /bin/bash")
		equal(t, b.run("echo $0"), "/bin/sh")
	})
}

func TestWaitingShellIsNotInRootsWay(t *testing.T) {
	b := startServer(t).box(usual)
	const awaitShell = "until pgrep -f '^/bin/bash -c : waiting' >/dev/null; do sleep 0.01; done"
	b.run(awaitShell)
	b.run("echo 'usermod -u $1 user' >/tmp/renumber")
	result := b.exec(ramet.Command{Line: "sleep 0.1; sh /tmp/renumber 1234", User: "root"})
	equal(t, []string{result.Stderr, b.run("id -u")}, []string{"", "1234"})

	b.run(awaitShell)
	session := b.start(ramet.Command{Line: "read; sleep 0.1; sh /tmp/renumber 1235", User: "root", StdinOpen: true})
	b.run("true")
	must(t, b.process(session).CloseStdin(bounded(t)))
	equal(t, []string{b.finish(session).Stderr, b.run("id -u")}, []string{"", "1235"})
	b.run(awaitShell)
}

func TestStdin(t *testing.T) {
	inSandbox(t, usual, func(t *testing.T, b *box) {
		equal(t, b.run("cat"), "")
		id := b.start(ramet.Command{Line: "wc -c", StdinOpen: true})
		must(t, b.process(id).Write(bounded(t), make([]byte, 1<<20)))
		must(t, b.process(id).CloseStdin(bounded(t)))
		equal(t, b.finish(id).Stdout, "1048576\n")
		refused(t, b.process(id).Write(bounded(t), []byte("late")), ramet.Conflict, "closed")

		data := randomBytes(3<<20, 1)
		var echoed strings.Builder
		_, err := b.step().Stream(bounded(t), ramet.Command{Line: "cat"}, ramet.Streams{Stdin: strings.NewReader(string(data)), Stdout: &echoed})
		must(t, err)
		equal(t, echoed.String() == string(data), true)

		exit, err := b.step().Stream(bounded(t), ramet.Command{Line: "head -c 1"}, ramet.Streams{Stdin: strings.NewReader(string(data))})
		must(t, err)
		equal(t, exit.ExitCode, 0)
	})
}

func TestRepeatedCommandRunsOnce(t *testing.T) {
	inSandbox(t, usual, func(t *testing.T, b *box) {
		command := ramet.Command{Line: "echo x >>count; wc -l <count", IdempotencyKey: "once"}
		equal(t, b.exec(command).Stdout, "1\n")
		equal(t, b.exec(command).Stdout, "1\n")
		refused(t, errorOf(b.step().Exec(bounded(t), ramet.Command{Line: "true", IdempotencyKey: "once"})), ramet.Conflict, "different command")
		// Enough output to make the agent forget the first result.
		for range 9 {
			_, err := b.sandbox.Stream(bounded(t), ramet.Command{Line: "head -c 2M /dev/zero"}, ramet.Streams{})
			must(t, err)
		}
		refused(t, errorOf(b.step().Exec(bounded(t), command)), ramet.Conflict, "no longer kept")
		equal(t, b.run("wc -l <count"), "1")
	})
}
