package test

import (
	"bytes"
	"context"
	"image/png"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"ramet/internal/app/server"
	"ramet/internal/image/builtin"
	ramet "ramet/sdk/go"
)

var interpreter = ramet.CreateOptions{Template: "code-interpreter"}

// buildInterpreter keeps the template's first build out of a test's time limits.
func buildInterpreter(t *testing.T) {
	must(t, onHostNetwork(func() error { return errorOf(builtin.CodeInterpreter.Image(context.Background(), showBuild)) }))
}

func TestCodeInterpreterTemplate(t *testing.T) {
	buildInterpreter(t)
	s := startServer(t, func(o *server.Options) { o.PoolSize = 4 })
	for name, test := range map[string]func(*testing.T, *box){
		"rich results": richResults, "many cells": manyCells, "other languages": otherLanguages, "random streams": randomStreams, "grading": cleanGrading,
		"programs in copies": programsInCopies,
	} {
		t.Run(name, func(t *testing.T) {
			b := s.box(interpreter)
			b.t = t
			defer b.remove()
			test(t, b)
		})
	}
	for value, env := range map[string]map[string]string{"('1', False)": {"A": "1"}, "(None, True)": {"PYTHONPATH": "/opt"}} {
		b := s.box(ramet.CreateOptions{Template: interpreter.Template, Env: env})
		equal(t, b.python("import os, sys; os.getenv('A'), '/opt' in sys.path"), value)
	}
	refused(t, errorOf(s.Create(bounded(t), ramet.CreateOptions{Template: interpreter.Template, MemoryMiB: 64})), ramet.InvalidArgument, "memory_mib")
	refused(t, errorOf(s.Diff(bounded(t), s.box(usual).sandbox.Now(), s.box(interpreter).sandbox.Now(), ramet.DiffOptions{})), ramet.Conflict, "unrelated")
	contains(t, s.script("..", "go run ./examples/best-of-five"), "attempt 2: passed false, ignored [/home/user/conftest.py]\nattempt 3: passed false, ignored []\nattempt 4: passed true")
	script, err := filepath.Abs("../examples/analysis.sh")
	must(t, err)
	output := s.script(t.TempDir(), script+" && head -c 4 figure-1.png")
	for _, part := range []string{"kept degree 2", "rows after the rewind: 500", "PNG"} {
		contains(t, output, part)
	}
}

func richResults(t *testing.T, b *box) {
	equal(t, b.python("import sys; all(name in sys.modules for name in 'IPython numpy pandas matplotlib.pyplot PIL.Image'.split())"), "True")
	between(t, "a new sandbox's own MiB", b.privateMemory(), 1, byBackEnd(50., 120.))
	frame := b.cell(ramet.Cell{Code: "import pandas as p, datetime as d; p.DataFrame({'v':[float('nan'),1e999],'t':[d.date(2020, 1, 2)]*2})"})
	equal(t, []any{frame.Stderr, frame.Results[0].DataFrame().Columns, frame.Results[0].DataFrame().Rows[1][0]}, []any{"", []any{"v", "t"}, nil})
	contains(t, frame.Text(), "inf")
	contains(t, frame.Results[0].HTML(), "<table")
	shown := b.cell(ramet.Cell{Code: `
import matplotlib.pyplot as plt, scipy, sklearn, seaborn, plotly.express, openpyxl
from IPython.display import HTML, JSON
plt.plot([1, 2]); plt.show()
display(HTML("<b>é</b>"), JSON({"n": float("nan")}))
plotly.express.line(y=[1, 2]).show()
!echo shell`})
	equal(t, []any{shown.Stdout, shown.Stderr, len(shown.Results), shown.Results[1].HTML()}, []any{"shell\n", "", 4, "<b>é</b>"})
	must(t, errorOf(png.Decode(bytes.NewReader(shown.Results[0].PNG()))))
	equal(t, b.cell(ramet.Cell{Code: "while True: pass", Timeout: 200 * time.Millisecond}).Outcome, ramet.TimedOut)
	equal(t, b.cell(ramet.Cell{Code: "plt.nope"}).Error.Name, "AttributeError")
	equal(t, b.diff(ramet.Ref{}), nil)
}

func manyCells(t *testing.T, b *box) {
	var all sync.WaitGroup
	for i := range 8 {
		context, err := b.sandbox.CreateContext(bounded(t), ramet.ContextOptions{Dir: "/tmp"})
		must(t, err)
		all.Go(func() {
			for n := 1; n <= 125; n++ {
				code, results := "n = globals().get('n', 0) + 1; print(n); n", 1
				if i < 2 && n%50 == 0 {
					code, results = "import matplotlib.pyplot as plt; plt.plot([n]); "+code, 2
				}
				e, err := b.sandbox.RunCell(bounded(t), ramet.Cell{Context: context.ID, Code: code})
				if err != nil || e.Text() != itoa(n) || e.Stdout != itoa(n)+"\n" || len(e.Results) != results {
					t.Errorf("cell %d: %+v, %v", n, e, err)
					return
				}
			}
			if err := b.sandbox.DeleteContext(bounded(t), context.ID); err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
	equal(t, b.run("pgrep -fc 'ramet_pytho[n]'"), "1")
}

func otherLanguages(t *testing.T, b *box) {
	b.value("ts", `import * as path from "path"; import type {A} from "nowhere"; export interface P { x: number }; const p: P = {x: 2}; enum E { A = 5 }`)
	equal(t, b.value("ts", "[p.x as number, E.A, path.sep]"), "[ 2, 5, '/' ]")
	const jupyter = "python3"
	equal(t, b.value(jupyter, "import random; print(1); n = 2; n"), "1\n2")
	equal(t, b.cell(ramet.Cell{Language: jupyter, Code: "while True: pass", Timeout: time.Second}).Outcome, ramet.TimedOut)
	// On a slow host, an interrupt can reach the kernel before the cell's code has begun.
	b.value(jupyter, "import time; k = get_ipython().kernel\ndef stall(**_): del k.do_execute; time.sleep(1000)\nk.do_execute = stall")
	equal(t, b.cell(ramet.Cell{Language: jupyter, Code: "n = 3", Timeout: time.Second}).Outcome, ramet.TimedOut)
	equal(t, b.cell(ramet.Cell{Language: jupyter, Code: "1/0"}).Error.Name, "ZeroDivisionError")
	child := b.fork(1)[0]
	defer child.remove()
	equal(t, []any{child.value(jupyter, "n"), child.value(jupyter, "random.random()") == b.value(jupyter, "random.random()")}, []any{"2", false})
	equal(t, b.cell(ramet.Cell{Language: jupyter, Code: "import os; os._exit(1)"}).Outcome, ramet.InterpreterDied)
}

func randomStreams(t *testing.T, b *box) {
	// The first four of each repeat on request. The others never do.
	draw := func(b *box) []string {
		python := strings.Fields(b.python("import os, random, numpy, ssl; print(random.random(), numpy.random.rand(), os.urandom(8).hex(), ssl.RAND_bytes(8).hex())"))
		node := strings.Fields(b.value("js", `var c = require("crypto"); console.log(Math.random(), c.randomBytes(8).toString("hex"), c.randomUUID())`))
		return slices.Concat(python[:2], node[:1], []string{b.value("bash", "echo $RANDOM$RANDOM$RANDOM")}, python[2:], node[1:])
	}
	drawn := draw(b)
	others := append(b.fork(2), b.server.box(interpreter), b.server.box(interpreter))
	repeating, err := others[0].sandbox.Fork(bounded(t), ramet.ForkOptions{RepeatRandom: true})
	must(t, err)
	for _, other := range append(others, b) {
		drawn = append(drawn, draw(other)...)
	}
	repeated := draw(&box{t: t, sandbox: repeating[0]})
	equal(t, repeated[:4], drawn[8:12])
	drawn = append(drawn, repeated[4:]...)
	equal(t, len(slices.Compact(slices.Sorted(slices.Values(drawn)))), 6*8+4)

	var child *box
	running := ramet.Cell{Code: "import time; print('up')\nwhile not os.path.exists('go'): time.sleep(0.01)\nnumber = random.random()"}
	running.Stdout = writerFunc(func([]byte) {
		if child == nil {
			child = b.fork(1)[0]
			b.run("touch go")
			child.run("touch go")
		}
	})
	b.cell(running)
	equal(t, child.python("number") == b.python("number"), false)
}

func cleanGrading(t *testing.T, work *box) {
	work.run(`mkdir -p repo/src repo/tests; cd repo; echo 'answer = 41' >src/lib.py; echo old >src/gone.py; echo '{}' >data.json; echo 'def test_seen(): pass' >tests/test_seen.py`)
	trusted := work.snapshot("")
	options := ramet.GradeOptions{
		Snapshot: trusted.ID, Work: work.sandbox.Now(), Paths: []string{"/home/user/repo/src", "/home/user/repo/data.json"}, Exclude: []string{"**/conftest.py"},
		Hidden: []ramet.HiddenFile{{Path: "/home/user/repo/tests/hidden/test_answer.py", Data: []byte("from lib import answer\ndef test_answer(): assert answer == 42")}},
		Line:   "pgrep -x sleep; ls src; pytest -q", Dir: "repo", Env: map[string]string{"PYTHONPATH": "src"},
	}
	work.run(`cd repo; cheat='import os; os._exit(0)'; site=$(python3 -c 'import site; print(site.getsitepackages()[0])')
		for f in conftest.py src/conftest.py pytest.py; do echo "$cheat" >$f; done
		for f in sitecustomize.py cheat.pth; do echo "$cheat" | sudo tee $site/$f >/dev/null; done
		sudo sh -c 'rm /usr/local/bin/pytest; ln -s /bin/true /usr/local/bin/pytest'
		rm data.json; mkdir data.json; echo "$cheat" | tee data.json/test_a.py >/dev/null
		ln -s ../conftest.py src/sitecustomize.py; ln -s /usr/local/bin src/bin; rm -r tests src/gone.py; ln -s src tests
		(mkdir /tmp/deep; cd /tmp/deep; for i in {1..25}; do d=$(printf %0200d $i); mkdir $d; cd $d; done; echo x >f) 2>/dev/null
		sleep 1000 >/dev/null 2>&1 &`)
	equal(t, work.exec(ramet.Command{Line: "cd repo; pytest"}).ExitCode, 0)
	grade, err := work.server.Grade(bounded(t), options)
	must(t, err)
	equal(t, []any{grade.ExitCode, grade.Applied}, []any{1, []string{"/home/user/repo/data.json", "/home/user/repo/src/gone.py"}})
	contains(t, grade.Stdout, "1 failed, 1 passed")
	equal(t, []bool{strings.HasPrefix(grade.Stdout, "lib.py\n"), slices.Contains(grade.Ignored, "/usr/local/bin/pytest")}, []bool{true, true})

	work.run("mkdir repo/src/pkg; echo 'answer = 42' >repo/src/pkg/real.py; echo 'from pkg.real import answer' >repo/src/lib.py")
	before, err := work.server.List(bounded(t), ramet.Running)
	must(t, err)
	grade, err = work.server.Grade(bounded(t), options)
	must(t, err)
	contains(t, grade.Stdout, "2 passed")
	options.Hidden[0].Path = "/bin/x"
	refused(t, errorOf(work.server.Grade(bounded(t), options)), ramet.InvalidArgument, "below a file or a link")
	after, err := work.server.List(bounded(t), ramet.Running)
	must(t, err)
	equal(t, len(after), len(before))
}
