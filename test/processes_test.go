package test

import (
	"testing"
	"time"

	ramet "ramet/sdk/go"
)

func TestExecReturnsWhileItsChildLives(t *testing.T) {
	inSandbox(t, usual, func(_ *testing.T, b *box) {
		b.run("(while :; do echo x; echo >>ticks; sleep 0.05; done) & echo $! >/tmp/p")
		b.await("[ $(wc -l <ticks) -gt 10 ]") // Each tick follows a write to the pipe.
		b.run("kill -0 $(cat /tmp/p)")
	})
}

func TestKillEndsTheWholeTree(t *testing.T) {
	inSandbox(t, usual, func(t *testing.T, b *box) {
		const sleepers = "pgrep -c -f '^sleep 70[0-9]'; true"
		id := b.start(ramet.Command{Line: "sleep 701 & setsid sleep 702 & (setsid sudo sleep 703 &); wait"})
		b.await("[ $(" + sleepers + ") = 3 ]")
		must(t, b.process(id).Kill(bounded(t)))
		equal(t, b.run(sleepers), "0")
		equal(t, b.finish(id).Signal, "SIGKILL")

		// What a finished command left behind can still be ended through it.
		id = b.start(ramet.Command{Line: "setsid sleep 704 &"})
		b.finish(id)
		b.await("[ $(" + sleepers + ") = 1 ]")
		must(t, b.process(id).Kill(bounded(t)))
		equal(t, b.run(sleepers), "0")
		b.await("! ps -eo stat= | grep -q Z && [ $(ls -d /sys/fs/cgroup/commands/*/ | wc -l) -le 3 ]")
	})
}

func TestTimeoutEndsTheWholeTree(t *testing.T) {
	inSandbox(t, usual, func(t *testing.T, b *box) {
		result := b.exec(ramet.Command{
			Line:    "setsid python3 -m http.server 8123 2>/dev/null & until curl -sfo /dev/null localhost:8123; do sleep 0.05; done; echo up >&2; wait",
			Timeout: 4 * time.Second * slowdown,
		})
		equal(t, []any{result.Outcome, result.Stderr}, []any{ramet.TimedOut, "up\n"})
		const couldNotConnect = 7
		equal(t, b.exec(ramet.Command{Line: "curl -s localhost:8123"}).ExitCode, couldNotConnect)
	})
}

func TestBackgroundProcesses(t *testing.T) {
	inSandbox(t, usual, func(t *testing.T, b *box) {
		id := b.start(ramet.Command{Line: "trap 'echo got it; exit 3' USR1; echo $$; while :; do sleep 0.05; done"})
		b.awaitOutput(id, "\n")
		all, err := b.step().Processes(bounded(t))
		must(t, err)
		equal(t, []any{len(all), all[0].ID, all[0].User, all[0].Exit == nil}, []any{1, id, "user", true})
		refused(t, b.process(id).Signal(bounded(t), "SIGNOPE"), ramet.InvalidArgument, "SIGNOPE")
		refused(t, b.process(id).Write(bounded(t), []byte("x")), ramet.Conflict, "standard input")
		refused(t, b.process(id).Resize(bounded(t), ramet.TerminalSize{Columns: 1, Rows: 1}), ramet.Conflict, "no terminal")
		must(t, b.process(id).Signal(bounded(t), "SIGUSR1"))
		result := b.finish(id)
		equal(t, []any{result.ExitCode, result.Stdout}, []any{3, itoa(all[0].PID) + "\ngot it\n"})
		refused(t, b.process(id).Signal(bounded(t), "SIGTERM"), ramet.Conflict, "ended")
		refused(t, errorOf(b.step().Process(bounded(t), "nope")), ramet.NotFound, "nope")
	})
}

func TestTerminal(t *testing.T) {
	inSandbox(t, usual, func(t *testing.T, b *box) {
		id := b.start(ramet.Command{Argv: []string{"bash", "--norc"}, PTY: &ramet.TerminalSize{Columns: 100, Rows: 30}})
		press := func(keys string) { must(t, b.process(id).Write(bounded(t), []byte(keys))) }
		press("echo size=$(stty size) $TERM $(stat -c %U $(tty))\n")
		b.awaitOutput(id, "size=30 100 xterm-256color user")
		must(t, b.process(id).Resize(bounded(t), ramet.TerminalSize{Columns: 120, Rows: 40}))
		press("echo size=$(stty size)\n")
		b.awaitOutput(id, "size=40 120")

		const sleepState = "ps -o stat= -C sleep | grep -q "
		press("sleep 1000\n")
		b.await(sleepState + "S")
		press("\x1a")
		b.awaitOutput(id, "Stopped")
		press("fg\n")
		b.await(sleepState + "S")
		press("\x03")
		b.await("! pgrep sleep")
		press("echo status=$?; exit 5\n")
		result := b.finish(id)
		contains(t, result.Stdout, "status=130")
		equal(t, result.ExitCode, 5)

		equal(t, b.exec(ramet.Command{Line: "seq 20000 | tail -c 100000 | tr -d '\n' | fold -w 1000000 | tee /dev/tty | wc -c >n", PTY: &ramet.TerminalSize{Columns: 80, Rows: 24}}).Stdout,
			b.run("seq 20000 | tail -c 100000 | tr -d '\n'"))
	})
}

func TestAgentOutlivesSignals(t *testing.T) {
	inSandbox(t, usual, func(_ *testing.T, b *box) {
		b.run("for s in HUP INT QUIT ABRT TERM STOP KILL; do sudo kill -$s 1; done")
		b.exec(ramet.Command{Line: "kill -9 -1", User: "root"})
		b.await("true")
	})
}
