package test

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"ramet/internal/app/server"
	ramet "ramet/sdk/go"
)

// startDrawing starts programs of testdata/random, and waits until so many sockets are served.
func (b *box) startDrawing(sockets int, lines ...string) {
	b.t.Helper()
	entries, err := os.ReadDir("testdata/random")
	must(b.t, err)
	for _, entry := range entries {
		must(b.t, errorOf(b.files().Write(bounded(b.t), "/tmp/"+entry.Name(), readFile(b.t, "testdata/random/"+entry.Name()))))
	}
	b.start(ramet.Command{Line: "cd /tmp; " + strings.Join(lines, " & ") + " & wait"})
	b.await(fmt.Sprintf("[ $(grep -c '/tmp/.*socket' /proc/net/unix) = %d ]", sockets))
}

// answers has the values that each of those programs draws next.
func (b *box) answers() map[string][]string {
	b.t.Helper()
	answers := make(map[string][]string)
	for line := range strings.Lines(b.run("python3 /tmp/ask.py")) {
		words := strings.Fields(line)
		answers[words[0]] = words[1:]
	}
	return answers
}

func TestReseedingHooks(t *testing.T) {
	s := startServer(t)
	t.Run("what programs see", func(t *testing.T) { hooksStayOutOfSight(t, s) })
	t.Run("marked pages", func(t *testing.T) { markedPages(t, s) })
}

// programsInCopies needs NumPy, and so is a part of TestCodeInterpreterTemplate.
func programsInCopies(t *testing.T, b *box) {
	b.startDrawing(11, "python3 draws.py python", "python3 draws.py python-seeded", "python3 draws.py python-put-back",
		"NODE_OPTIONS=--no-warnings node draws.cjs node", "node --random-seed=1 draws.cjs node-seeded")
	b.value("js", `var key = () => require("crypto").generateKeyPairSync("ed25519").privateKey.export({format: "jwk"}).d; key()`)
	snapshot := b.snapshot("")

	drawnBy := make(map[string]string)
	seeded := make(map[string][]string)
	check := func(name string, sandbox *box) {
		answers := sandbox.answers()
		equal(t, len(answers), 11)
		answers["interpreter"] = strings.Fields(sandbox.value("js", "console.log(key(), Math.random())"))
		for program, values := range answers {
			if strings.HasSuffix(program, "-seeded") {
				if seeded[program] == nil {
					seeded[program] = values
				}
				equal(t, values, seeded[program])
				continue
			}
			if len(values) < 2 {
				t.Fatalf("%s in %s drew only %q", program, name, values)
			}
			for i, value := range values {
				drawer := fmt.Sprintf("%s in %s, as value %d", program, name, i)
				if earlier := drawnBy[value]; earlier != "" {
					t.Errorf("%s was drawn by %s, and by %s", value, earlier, drawer)
				}
				drawnBy[value] = drawer
			}
		}
	}
	child := b.fork(1)[0]
	grandchild := child.fork(1)[0] // Its parent has not drawn since its own reseeding.
	check("the parent", b)
	check("a fork", child)
	check("a fork's fork", grandchild)
	check("a snapshot's sandbox", b.server.box(ramet.CreateOptions{Snapshot: snapshot.ID}))
	must(t, errorOf(b.sandbox.RollBack(bounded(t), snapshot.ID)))
	check("a rollback", b)

	repeating, err := child.sandbox.Fork(bounded(t), ramet.ForkOptions{RepeatRandom: true})
	must(t, err)
	ours, theirs := child.answers(), (&box{t: t, sandbox: repeating[0]}).answers()
	equal(t, theirs["python"][:5], ours["python"][:5])
	equal(t, theirs["node"][0], ours["node"][0])
	equal(t, []bool{theirs["python"][5] == ours["python"][5], theirs["node"][1] == ours["node"][1]}, []bool{false, false})
}

func hooksStayOutOfSight(t *testing.T, s *testServer) {
	onlyOnGVisor(t, "hook without LD_PRELOAD")
	b := s.box(usual)
	b.t = t
	const (
		python = `python3 -c 'import os, random, ssl, sys; print(os.environ.get("LD_PRELOAD"), sys.path[1], sys.modules["sitecustomize"].__file__)'`
		node   = `node -p '[process.env.LD_PRELOAD, process.env.NODE_OPTIONS, process.execArgv.length, Object.keys(require.cache).length].join()'`
	)
	equal(t, b.run("echo pass >/tmp/sitecustomize.py; PYTHONPATH=/tmp "+python), "None /tmp /tmp/sitecustomize.py")
	equal(t, b.run(node+"; LD_PRELOAD=libm.so.6 NODE_OPTIONS=--no-warnings "+node), ",,2,0\nlibm.so.6,--no-warnings,2,0")
	equal(t, b.run(`python3 -c 'import pickle, random; pickle.loads(pickle.dumps(random.seed))(1); print(random.random())'`), "0.13436424411240122")
	// Where the library cannot be reached, or Node may not load it, a program runs without it and without a complaint.
	equal(t, b.run(`sudo unshare -m sh -c 'umount -l /dev/.ramet && node -p 1' 2>&1; node --no-addons -p 2 2>&1`), "1\n2")
}

func markedPages(t *testing.T, s *testServer) {
	onlyOnGVisor(t, "wiping of marked pages")
	b := s.box(ramet.CreateOptions{History: &ramet.History{}})
	b.t = t
	b.startDrawing(1, "python3 wipes.py")
	const whole, wiped = "111", "010"
	child := b.fork(1)[0]
	equal(t, []string{b.answers()["pages"][0], child.answers()["pages"][0]}, []string{whole, wiped})
	child.pause()
	equal(t, child.answers()["pages"][0], whole)
	equal(t, child.fork(1)[0].answers()["pages"][0], wiped)

	timeline := b.storedTimeline()
	must(t, errorOf(b.sandbox.Rewind(bounded(t), timeline.Steps[len(timeline.Steps)-1].Number)))
	equal(t, b.answers()["pages"][0], wiped)
}

func TestAStartCommandRunsForEachSandbox(t *testing.T) {
	s := startServer(t, func(o *server.Options) { o.PoolSize = 4 })
	build := func(name string, start ramet.Startup) {
		t.Helper()
		must(t, errorOf(s.Build(bounded(t), name, ramet.BuildOptions{From: "template:base", TemplateSettings: ramet.TemplateSettings{Start: start}})))
	}
	distinct := func(template, line string) int {
		t.Helper()
		values := make(map[string]bool)
		for range 3 {
			values[s.box(ramet.CreateOptions{Template: template}).run(line)] = true
		}
		return len(values)
	}
	const draw, drawn = "cat /proc/sys/kernel/random/uuid >/tmp/new; mv /tmp/new /tmp/drawn", "cat /tmp/drawn"

	// The command itself ends, and leaves a daemon behind.
	daemon := ramet.Startup{Command: "date +%s%N >/tmp/begun; (setsid sleep 1000 >/dev/null 2>&1 &); " + draw, ReadyCommand: drawn}
	build("daemon", daemon)
	equal(t, distinct("daemon", "pgrep -x sleep >/dev/null && "+drawn), 3)
	lead := 250 * time.Millisecond
	eventually(t, "a sandbox's command has been run before its create", func() bool {
		time.Sleep(lead)
		lead *= 2
		asked := time.Now().UnixNano()
		begun, err := strconv.ParseInt(s.box(ramet.CreateOptions{Template: "daemon"}).run("cat /tmp/begun"), 10, 64)
		must(t, err)
		return begun < asked
	})

	build("finished", ramet.Startup{Command: draw + "; true", ReadyCommand: drawn + " && ! pgrep -f 'uui[d]'"})
	equal(t, distinct("finished", drawn), 1)

	serve := ramet.Startup{Copies: true, ReadyPort: 8000, ReadyPath: "/", Command: draw + `
		exec node -e 'require("http").createServer((_, answer) => answer.end(require("crypto").randomUUID())).listen(8000)'`}
	build("copied", serve)
	equal(t, distinct("copied", drawn), 1)
	equal(t, distinct("copied", "curl -sf 127.0.0.1:8000"), 3)

	_, err := s.Build(bounded(t), "empty", ramet.BuildOptions{From: "template:base", TemplateSettings: ramet.TemplateSettings{Start: ramet.Startup{Copies: true}}})
	refused(t, err, ramet.InvalidArgument, "needs a start command")
}
