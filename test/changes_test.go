package test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"ramet/internal/app/server"
	ramet "ramet/sdk/go"
)

func (b *box) lastStep() int {
	b.t.Helper()
	steps, err := b.sandbox.Steps(bounded(b.t))
	must(b.t, err)
	return steps[len(steps)-1].Number
}

func (b *box) rewind(step int) {
	b.t.Helper()
	must(b.t, errorOf(b.sandbox.Rewind(bounded(b.t), step)))
}

func (b *box) put(name, text string) {
	b.t.Helper()
	must(b.t, errorOf(b.files().Write(bounded(b.t), name, []byte(text))))
}

// peek leaves no step. It returns nothing for a file that is missing.
func (b *box) peek(name string) string {
	b.t.Helper()
	data, err := b.files().Read(bounded(b.t), name)
	if !ramet.Is(err, ramet.NotFound) {
		must(b.t, err)
	}
	return strings.TrimSpace(string(data))
}

func (b *box) awaitText(name, text string) {
	b.t.Helper()
	eventually(b.t, name+" holds "+text, func() bool { return b.peek(name) == text })
}

func TestAChangeIsInAStepBeforeItCanBeDestroyed(t *testing.T) {
	s := startServerProcess(t)
	b := s.box(ramet.CreateOptions{History: &ramet.History{MaxSteps: 1000}})
	ctx, start := bounded(t), b.snapshot("start")
	terminal := func() *ramet.Process {
		return b.process(b.start(ramet.Command{Argv: []string{"sh"}, PTY: &ramet.TerminalSize{Columns: 80, Rows: 24}, StdinOpen: true}))
	}
	model := &mcpCaller{s: s, key: adminKey, query: "?sandbox=" + b.sandbox.ID}
	model.send("POST", mcpInitialize)
	write := func() { b.put("app/f", "work") }
	remove := func() { b.run("rm -rf app") }
	for _, c := range []struct {
		name            string
		change, destroy func()
	}{
		{"a write, then a command", write, remove},
		{"a write through E2B's API, then a command", func() {
			headers := "-H 'E2b-Sandbox-Id: " + b.sandbox.ID + "' -H 'X-Access-Token: " + b.sandbox.AccessToken + "'"
			s.script("/", "curl -fsS "+headers+" -H 'Content-Type: application/octet-stream' -d work $RAMET_URL/files?path=app/f")
		}, remove},
		{"a write over MCP, then a rewind", func() { model.call("write_file", `{"path":"app/f","content":"work"}`) }, func() {
			answer := model.call("rewind_sandbox", `{"step":0}`)
			contains(t, answer, fmt.Sprintf("To go forward again, rewind to step %d.", b.lastStep()-1))
		}},
		{"a write, then a cell", write, func() { b.python("__import__('shutil').rmtree('app')") }},
		{"a write, a pause and a restart, then a command", func() { write(); b.pause(); b.restart(func() {}) }, remove},
		{"a write and a fork, then a command", func() { write(); b.fork(1)[0].remove() }, remove},
		{"a write, then a rewind", write, func() { b.rewind(0) }},
		{"a write and a pause, then a rewind", func() { write(); b.pause() }, func() { b.rewind(0) }},
		{"a write, then a rollback", write, func() { must(t, errorOf(b.sandbox.RollBack(ctx, start.ID))) }},
		{"a write, then a promotion", func() {}, func() {
			child := b.fork(1)[0]
			write()
			must(t, errorOf(child.sandbox.Promote(ctx, ramet.PromoteOptions{})))
		}},
		{"a write, then a merge", write, func() {
			child := b.fork(1)[0]
			child.run("rm app/f")
			must(t, errorOf(b.sandbox.Merge(ctx, child.sandbox.Now(), ramet.MergeOptions{})))
			child.remove()
		}},
		{"a terminal, then a rewind", func() {
			must(t, terminal().Write(ctx, []byte("mkdir app; echo work >app/f\r")))
			b.awaitText("app/f", "work")
		}, func() { b.rewind(0) }},
		{"a program in the background, then a command", func() {
			b.run("mkdir app; : >app/f; (sleep 0.3; echo work >>app/f) >/dev/null 2>&1 &")
			b.awaitText("app/f", "work")
		}, remove},
		{"a rename in the background, then a command", func() {
			b.run("mkdir app; echo work >app/g; (sleep 0.3; mv app/g app/f) >/dev/null 2>&1 &")
			b.awaitText("app/f", "work")
		}, remove},
	} {
		t.Log(c.name)
		c.change()
		c.destroy()
		equal(t, b.peek("app/f"), "")
		after := b.lastStep()
		b.rewind(after - 1)
		equal(t, b.peek("app/f"), "work")
		b.rewind(after)
		equal(t, b.peek("app/f"), "")
	}

	// These leave no step of their own, so the newest is the one before them.
	for _, c := range []struct {
		name    string
		destroy func(shell *ramet.Process)
	}{
		{"a write", func(*ramet.Process) { b.put("/home/user/app/f", "") }},
		{"a removal", func(*ramet.Process) { must(t, b.files().Remove(ctx, "app", true)) }},
		{"a move", func(*ramet.Process) { b.put("empty", ""); must(t, errorOf(b.files().Move(ctx, "empty", "app/f"))) }},
		{"a copy", func(*ramet.Process) {
			s.script(t.TempDir(), "mkdir app; touch app/f; ramet cp app "+b.sandbox.ID+":/home/user/")
		}},
		{"a line in a terminal", func(shell *ramet.Process) { must(t, shell.Write(ctx, []byte("rm -r app\r"))) }},
	} {
		t.Log(c.name)
		shell := terminal()
		write()
		c.destroy(shell)
		b.awaitText("app/f", "")
		b.rewind(b.lastStep())
		equal(t, b.peek("app/f"), "work")
		b.rewind(0)
	}

	t.Log("a shell behind a pipe, as that of SSH is")
	shell := b.process(b.start(ramet.Command{Line: "sh", StdinOpen: true}))
	must(t, shell.Write(ctx, []byte("x=kept; echo work >f\n")))
	b.awaitText("f", "work")
	time.Sleep(time.Second)
	must(t, shell.Write(ctx, []byte("rm f\n")))
	b.awaitText("f", "")
	b.rewind(b.lastStep())
	equal(t, b.peek("f"), "work")

	t.Log("what is only in memory")
	must(t, shell.Write(ctx, []byte("x=changed\n")))
	b.rewind(0)
	b.rewind(b.lastStep() - 1)
	must(t, shell.Write(ctx, []byte("echo $x >f\n")))
	b.awaitText("f", "changed")
}

func TestOnlyChangesTakeAStepOfTheirOwn(t *testing.T) {
	b := startServer(t).box(ramet.CreateOptions{History: &ramet.History{}})
	b.run("touch {0..11}")
	for i := range 24 { // Half of them are new.
		b.put(itoa(i), "text")
	}
	must(t, errorOf(b.sandbox.Stream(bounded(t), ramet.Command{Line: "cat >input"}, ramet.Streams{Stdin: strings.NewReader("text")})))
	b.peek("0")
	b.rewind(3)
	b.fork(1)[0].remove()
	b.pause()
	b.run("true")
	want := "start, command, changes, command, rewind, command"
	if !onMicroVM { // One of those cannot tell whether a program has written.
		b.run("sleep 1000 >/dev/null 2>&1 &")
		b.run("cat 0 1 2")
		b.run("true")
		want += ", command, command, command"
	}
	steps, err := b.sandbox.Steps(bounded(t))
	must(t, err)
	var kinds []string
	for _, step := range steps {
		kinds = append(kinds, step.Kind)
	}
	equal(t, strings.Join(kinds, ", "), want)
	contains(t, steps[2].Command, "to /home/user/0, /home/user/1, ")
	contains(t, steps[2].Command, "/home/user/9 and more")
}

func TestARewindLosesNothingAtAHistorysLimits(t *testing.T) {
	s := startServer(t, func(o *server.Options) { o.Limits.ProjectStorageMiB = byBackEnd(40, 400) })
	b := s.box(ramet.CreateOptions{History: &ramet.History{MaxSteps: 3}})
	for i := 1; i <= 3; i++ {
		b.run(fmt.Sprint("echo ", i, " >f"))
	}
	b.put("f", "4")
	b.rewind(1) // The step that this leaves must not push its target out.
	equal(t, []any{b.peek("f"), b.storedTimeline().Steps[2].Available}, []any{"1", true})
	b.rewind(4)
	equal(t, b.peek("f"), "4")

	back := b.lastStep()
	b.run("head -c " + byBackEnd("50M", "450M") + " /dev/urandom >large")
	refused(t, errorOf(b.sandbox.Rewind(bounded(t), back)), ramet.NoSpace, "would be lost")
	must(t, b.files().Remove(bounded(t), "large", false))
}

func TestAChangeOfAttributesInTheBackgroundGetsAStep(t *testing.T) {
	b := startServer(t).box(ramet.CreateOptions{History: &ramet.History{MaxSteps: 1000}})
	const describe = `stat -c '%a %u %s %Y' f; python3 -c 'import os; print(os.listxattr("f"))'`
	const attribute = `python3 -B -c 'import os; os.%s'`
	for _, change := range []string{
		"chmod 600 f",
		"chown 5 f",
		"truncate -s 1 f",
		": >f",
		"touch -d @1 f",
		fmt.Sprintf(attribute, `setxattr("f", "user.new", b"1")`),
		fmt.Sprintf(attribute, `removexattr("f", "user.old")`),
	} {
		t.Log(change)
		b.run("sudo rm -f f /dev/shm/done; echo work >f; " + fmt.Sprintf(attribute, `setxattr("f", "user.old", b"1")`))
		before := b.run(describe)
		// The signal goes through memory, so that nothing else changes on the disk.
		background := "(sleep 0.3; " + change + "; echo done >/dev/shm/done) >/dev/null 2>&1 &"
		b.exec(ramet.Command{Line: background, User: "root", Dir: "/home/user"})
		b.awaitText("/dev/shm/done", "done")
		b.run("rm -f f")
		b.rewind(b.lastStep() - 1)
		if after := b.run(describe); after == before {
			t.Fatalf("%s is in no step: %s", change, after)
		}
	}
}
