package test

import (
	"strings"
	"sync"
	"testing"
	"time"

	ramet "ramet/sdk/go"
)

func (b *box) cell(cell ramet.Cell) ramet.Execution {
	b.t.Helper()
	execution, err := b.step().RunCell(bounded(b.t), cell)
	must(b.t, err)
	return execution
}

// value returns what a cell that must succeed gives or prints.
func (b *box) value(language, code string) string {
	b.t.Helper()
	execution := b.cell(ramet.Cell{Language: language, Code: code})
	if execution.Outcome != ramet.CellOK || execution.Stderr != "" {
		b.t.Fatalf("%s: %+v %+v", code, execution, execution.Error)
	}
	return strings.TrimSpace(execution.Stdout + execution.Text())
}

func (b *box) python(code string) string {
	b.t.Helper()
	return b.value("python", code)
}

func TestInterpretersKeepTheirState(t *testing.T) {
	inSandbox(t, ramet.CreateOptions{Env: map[string]string{"A": "1"}}, func(t *testing.T, b *box) {
		for _, row := range [][3]string{
			{"python", "import os, asyncio\nn = 40\ndef add(x): return n + x", ""},
			{"js", `const n = 40; import {sep} from "node:path"; function add(x) { return n + x }`, ""},
			{"bash", "n=40; add() { echo $((n + $1)); }; cd /tmp; exec 3>/dev/null", ""},
			{"python", "await asyncio.sleep(0); os.system('echo é'); add(2), os.environ['A']", "é\n(42, '1')"},
			{"js", "const n = 41; [await add(1), sep, process.env.A]", "[ 42, '/', '1' ]"},
			{"js", "console.log(`\nimport a from 'b';\nexport const c`) // import d from 'e'", "import a from 'b';\nexport const c"},
			{"bash", "cat; add 2; echo $PWD $A", "42\n/tmp 1"},
		} {
			equal(t, b.value(row[0], row[1]), row[2])
		}
	})
}

func TestTimeoutInterruptsTheCellAndKeepsTheState(t *testing.T) {
	b := startServer(t).box(usual)
	for language, endless := range map[string][]string{
		"python": {"while True: pass", "import time; time.sleep(1000)", "import os; os.system('sleep 1000'); 1/0", "while True: display(n)"},
		"js":     {"while (true);", "await new Promise(() => {})", "await new Promise((done) => setTimeout(done, 1)); while (true);"},
		"bash":   {"f() { while :; do :; done; }; f; n=6", "sleep 1000; n=6"},
	} {
		b.value(language, "n=5")
		for _, code := range endless {
			equal(t, b.cell(ramet.Cell{Language: language, Code: code, Timeout: 200 * time.Millisecond}).Outcome, ramet.TimedOut)
			equal(t, b.value(language, map[bool]string{true: "echo $n", false: "n"}[language == "bash"]), "5")
		}
	}
	stubborn := b.cell(ramet.Cell{Code: "import signal; signal.signal(2, signal.SIG_IGN)\nwhile True: pass", Timeout: 500 * time.Millisecond})
	equal(t, stubborn.Outcome, ramet.TimedOut)
	contains(t, stubborn.Detail, "was killed")
}

type writerFunc func([]byte)

func (f writerFunc) Write(p []byte) (int, error) {
	f(p)
	return len(p), nil
}

func TestCellsStreamQueueAndCanBeInterrupted(t *testing.T) {
	b := startServer(t).box(usual)
	interrupted := b.cell(ramet.Cell{Code: "n = 5; print('up', end='', flush=True)\nwhile True: pass", Stdout: writerFunc(func([]byte) {
		waiting := b.cell(ramet.Cell{Code: "n = 6", Timeout: 50 * time.Millisecond})
		equal(t, []any{waiting.Outcome, strings.Contains(waiting.Detail, "did not run")}, []any{ramet.TimedOut, true})
		must(t, b.sandbox.InterruptContext(bounded(t), "python"))
	})})
	equal(t, []any{interrupted.Outcome, interrupted.Error.Name, b.python("n")}, []any{ramet.CellFailed, "KeyboardInterrupt", "5"})

	// This interpreter starts only once its first cell has been cancelled.
	b.run(`printf '#!/bin/sh\ntouch begun; until [ -e go ]; do sleep 0.01; done; exec /usr/bin/node "$@"' | sudo install /dev/stdin /usr/local/sbin/node`)
	ended := make(chan ramet.Execution)
	go func() {
		execution, _ := b.sandbox.RunCell(bounded(t), ramet.Cell{Language: "js", Code: "1", IdempotencyKey: "early"})
		ended <- execution
	}()
	b.run("until [ -e begun ]; do sleep 0.01; done")
	must(t, b.sandbox.Cancel(bounded(t), "early"))
	b.run("touch go")
	equal(t, (<-ended).Detail, "the cell did not run: it was cancelled")
}

func TestErrorsAndDeathsOfInterpreters(t *testing.T) {
	b := startServer(t).box(ramet.CreateOptions{MemoryMiB: 256})
	for _, row := range [][4]string{
		{"python", "def f(): raise KeyError('k')\nf()", "KeyError", "line 1, in f"},
		{"python", "def (", "SyntaxError", "def ("},
		{"python", "import sys; sys.exit(3)", "SystemExit", "3"},
		{"js", "function f() { throw new TypeError('t') }; f()", "TypeError", "at f"},
		{"bash", "(exit 3)", "ExitStatus", ""},
	} {
		failed := b.cell(ramet.Cell{Language: row[0], Code: row[1]})
		equal(t, []any{failed.Outcome, failed.Error.Name}, []any{ramet.CellFailed, row[2]})
		contains(t, failed.Error.Traceback, row[3])
	}
	for _, row := range []struct {
		language, code string
		outcome        ramet.Outcome
	}{
		{"python", "import os; os._exit(1)", ramet.InterpreterDied}, {"python", "b'x' * (1 << 30)", ramet.OutOfMemory},
		{"javascript", "await 0; process.exit()", ramet.InterpreterDied}, {"bash", "exit", ramet.InterpreterDied},
	} {
		equal(t, b.cell(ramet.Cell{Language: row.language, Code: row.code}).Outcome, row.outcome)
		refused(t, errorOf(b.sandbox.RunCell(bounded(t), ramet.Cell{Language: row.language})), ramet.Conflict, "restart")
		must(t, b.sandbox.RestartContext(bounded(t), row.language))
		equal(t, b.value(row.language, ""), "")
	}
	run := func(cell ramet.Cell) error { return errorOf(b.sandbox.RunCell(bounded(t), cell)) }
	refused(t, run(ramet.Cell{Language: "cobol"}), ramet.InvalidArgument, "python, javascript")
	refused(t, run(ramet.Cell{Language: "ts"}), ramet.InvalidArgument, "code-interpreter")
	must(t, b.sandbox.RestartContext(bounded(t), "sh"))
	must(t, run(ramet.Cell{Context: "sh"}))
	refused(t, run(ramet.Cell{Context: "nope"}), ramet.NotFound, "nope")
	refused(t, run(ramet.Cell{Context: "bash", Language: "python"}), ramet.InvalidArgument, "runs bash")
	refused(t, run(ramet.Cell{Code: strings.Repeat("x", 4<<20)}), ramet.TooLarge, "limit")
	equal(t, b.python("len('"+strings.Repeat("x", 1<<20)+"')"), "1048576")
	refused(t, run(ramet.Cell{Code: "'\xe9'"}), ramet.InvalidArgument, "UTF-8")
	equal(t, b.python("\uFEFFx = 1\r\nx\r\n"), "1")
	contexts, err := b.sandbox.Contexts(bounded(t))
	must(t, err)
	equal(t, len(contexts), 3)
}

func TestHugeAndBinaryResults(t *testing.T) {
	s := startServer(t)
	b := s.box(usual)
	huge := b.cell(ramet.Cell{Code: "class Page:\n  def _repr_html_(self): return 'h' * (20 << 20)\n  def __repr__(self): return 't' * (20 << 20)\nPage()"})
	equal(t, []any{huge.Truncated, huge.Results[0].HTML(), huge.Text()[:3]}, []any{true, "", "ttt"})
	equal(t, b.python(`import os, time; os.write(1, b"\xff\xf0\x9f"); time.sleep(0.1); os.write(1, b"\x99\x82\0"); "\ud800" == ""`), "\uFFFD🙂\x00False")
	forged := b.cell(ramet.Cell{Code: `os.write(3, b"nonsense\n"); f = open(3, "wb", closefd=False); f.write(b"x" * (10 << 20) + b"\n"); f.flush(); 7`})
	equal(t, []any{forged.Truncated, forged.Text()}, []any{true, "7"})
	plain := s.httpJSON(200, "POST", "/sandboxes/"+b.sandbox.ID+"/code", `{"code": "print('x' * (17 << 20)); display(1); 1/0"}`)
	equal(t, []any{plain["outcome"], plain["truncated"], len(plain["results"].([]any)), plain["error"].(map[string]any)["name"]}, []any{"error", true, 1, "ZeroDivisionError"})
}

func TestCellRunsOnceThroughAServerCrash(t *testing.T) {
	s := startServerProcess(t)
	b := s.box(usual)
	b.python("runs = 0")
	crash := sync.OnceFunc(func() {
		s.kill()
		s.startProcess()
	})
	execution := b.cell(ramet.Cell{Code: "import time; runs += 1\nfor i in range(5): print(i); display(i); time.sleep(0.1)\nruns", Stdout: writerFunc(func([]byte) { crash() })})
	equal(t, []any{execution.Stdout, len(execution.Results), execution.Text(), execution.Truncated}, []any{"0\n1\n2\n3\n4\n", 6, "1", false})
}

func TestPackageInstalledLaterCanBeImported(t *testing.T) {
	b := startServer(t).box(usual)
	equal(t, b.cell(ramet.Cell{Code: "import late"}).Error.Name, "ModuleNotFoundError")
	b.run(`d=$(python3 -m site --user-site); mkdir -p $d; echo x=1 >$d/late.py; echo x=2 >near.py`)
	equal(t, b.python("import late, near; late.x + near.x"), "3")
}
