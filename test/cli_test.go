package test

import (
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"

	"ramet/internal/app/bench"
	ramet "ramet/sdk/go"
)

// shell returns a command that runs a script with the CLI pointed at the server.
func (s *testServer) shell(dir, script string) *exec.Cmd {
	return s.shellWithin(bounded(s.t), dir, script)
}

func (s *testServer) shellWithin(ctx context.Context, dir, script string) *exec.Cmd {
	command := exec.CommandContext(ctx, "bash", "-c", script)
	command.Dir = dir
	command.Env = append(os.Environ(), "RAMET_URL="+s.url, "RAMET_API_KEY="+adminKey, "PATH="+filepath.Dir(binary)+":"+os.Getenv("PATH"))
	return command
}

func (s *testServer) script(dir, script string) string {
	s.t.Helper()
	output, err := s.shell(dir, script).CombinedOutput()
	if err != nil {
		s.t.Fatalf("%s: %v\n%s", script, err, output)
	}
	return strings.TrimSpace(string(output))
}

func TestCLIRun(t *testing.T) {
	s := startServer(t)
	for script, want := range map[string]string{
		`ramet run -- echo 'a  b' '$HOME'`:                                                 "a  b $HOME",
		`ramet run 'echo $HOME | wc -c'`:                                                   "11",
		`printf 'b\na\n' | ramet run sort -r`:                                              "b\na",
		`X=1 ramet run -e X -e Y=2 -u root -w /tmp 'echo $X$Y $PWD $USER'`:                 "12 /tmp root",
		`ramet run 'exit 42'; echo $?`:                                                     "42",
		`ramet run --timeout 100ms sleep 100; echo $?`:                                     "ramet: the command was still running after 100ms\n124",
		`ramet run -- nope arg; echo $?`:                                                   "ramet: nope: command not found\n127",
		`ramet run --cpus 999 true 2>&1 | cut -c1-11; echo ${PIPESTATUS[0]}`:               "ramet: cpus\n125",
		`ramet run yes | head -1`:                                                          "y",
		`ramet run --json 'echo hi; exit 3' | grep -c '"exit_code": 3\|"stdout": "hi\\n"'`: "2",
		`RAMET_API_KEY=bad ramet ls --json 2>&1 | grep -o unauthenticated`:                 "unauthenticated",
	} {
		equal(t, s.script("/", script), want)
	}
	equal(t, s.script("/", "ramet ls --json"), "[]")
}

func TestCLIPassesInterruptsOn(t *testing.T) {
	s := startServer(t)
	// bash can lose a SIGINT that comes just as a command in the foreground ends.
	command := s.shell("/", `exec ramet run 'trap "echo caught; exit 9" INT; echo up; sleep 1000 & wait'`)
	var output syncBuffer
	command.Stdout = &output
	must(t, command.Start())
	eventually(t, "it is up", func() bool { return output.String() == "up\n" })
	must(t, command.Process.Signal(syscall.SIGINT))
	_ = command.Wait()
	equal(t, []any{output.String(), command.ProcessState.ExitCode(), s.script("/", "ramet ls --json")}, []any{"up\ncaught\n", 9, "[]"})
}

func TestCLISession(t *testing.T) {
	s := startServer(t)
	dir := t.TempDir()
	id := s.script(dir, "ramet create --memory-mib 512 -e GREETING=hello")
	in := func(script string) string { return s.script(dir, "set -e; id="+id+"; "+script) }
	contains(t, in("ramet ls"), id)
	contains(t, in("ramet ttl $id 2h"), "ends in 2h")
	contains(t, in("ramet __complete exec ''"), id)
	contains(t, in("ramet completion bash"), "complete")

	in(`mkdir -p src/sub; echo one >src/sub/f; printf '#!/bin/sh\necho $GREETING' >src/run; chmod +x src/run; ln -s sub src/link`)
	in(`ramet cp src $id:; ramet cp src/run $id:bin/; echo piped | ramet cp - $id:/tmp/p`)
	equal(t, in(`ramet exec $id -- bin/run; ramet exec $id 'src/run; cat src/link/f'; ramet cp $id:/tmp/p -`), "hello\nhello\none\npiped")
	equal(t, in(`ramet cp $id:src back; diff -r src back; ramet cp $id:bin/run .; GREETING=out ./run`), "out")
	contains(t, in(`ramet files mkdir $id d; ramet files mv $id /tmp/p d/$'\e[2J'; ramet files ls $id d`), `/home/user/d/\x1b[2J`)
	in(`ramet files rm -r $id d; ! ramet files stat $id d`)

	process := in(`ramet exec -d $id 'echo started; sleep 1000'`)
	contains(t, in("ramet ps $id"), process)
	eventually(t, "its output is there", func() bool { return in("ramet logs $id "+process) == "started" })
	equal(t, in("ramet kill $id "+process+"; ramet logs -f $id "+process+" || echo $?"), "started\n137")

	equal(t, in(`RAMET_API_KEY=$(ramet keys create --project team) ramet ls --json; ramet keys ls | grep -c team`), "[]\n1")
	contains(t, in("ramet rm $id; ramet ls --all"), "it was deleted")
}

func TestCLILabels(t *testing.T) {
	const script = `id=$(ramet create -l a=1 -l b=2 --ttl none); ramet label $id b- c=3 | grep labels; ramet ls -l a=1 -l c=3 | grep -c "$id.*no deadline"`
	equal(t, startServer(t).script("/", script), "labels     a=1, c=3\n1")
}

func TestCLIShell(t *testing.T) {
	s := startServer(t)
	command := s.shell("/", "exec ramet shell")
	terminal, err := pty.StartWithSize(command, &pty.Winsize{Cols: 90, Rows: 20})
	must(t, err)
	defer terminal.Close()
	var screen syncBuffer
	go func() { _, _ = terminal.WriteTo(&screen) }()
	see := func(keys, text string) {
		eventually(t, "the screen shows "+text, func() bool {
			must(t, errorOf(terminal.WriteString(keys)))
			return strings.Contains(screen.String(), text)
		})
	}
	see("", "$ ")
	see("stty size\r", "20 90")
	must(t, pty.Setsize(terminal, &pty.Winsize{Cols: 70, Rows: 25}))
	see("stty size\r", "25 70")
	must(t, errorOf(terminal.WriteString("exit 4\r")))
	_ = command.Wait()
	equal(t, command.ProcessState.ExitCode(), 4)
}

func TestDoctor(t *testing.T) {
	s := startServer(t)
	contains(t, s.script("/", "ramet doctor"), "cgroups")
	output := s.script("/", "XDG_CACHE_HOME="+t.TempDir()+" PATH= "+binary+" doctor; echo $?")
	contains(t, output, "apt-get install mmdebstrap")
	equal(t, strings.HasSuffix(output, "\n1"), true)
}

// benchComparisons has the beginnings of some names that a run at a scale of 0.02 must report.
func benchComparisons() []string {
	quick := []string{"2000 files: the first save against writing"}
	if !soaking {
		return quick
	}
	return append(quick,
		"workspace: fork 5 to first output, 2000 files against empty",
		"workspace: a child's own memory",
		"workspace: the idle parent's own memory",
		"workspace: diff of ten files",
		"workspace: grade of ten files",
		"workspace: merge of ten files",
		"workspace: resume to first output",
		"workspace with history: a command that changes one file, on disk",
		"workspace with history: a command that adds one file in a directory of 1000, on disk",
		"workspace with history: rewind to first output",
		"long life: the saved state, up to step 400 against up to step 2",
		"npm: an edit's step, on disk",
		"npm: rewind to first output",
		"inotify: the saved state, 200 watches against one watch",
	)
}

func TestBenchKeepsEverySample(t *testing.T) {
	s := startServer(t)
	clients := " --e2b " + tools + "/clients --python-sdk " + packages + "/python/bin/python --node-sdk " + packages + "/node"
	quick := strings.Fields("exec e2b sdks sustained burst idle files network edge")
	if soaking {
		buildInterpreter(t)
		clients += " --npm-project " + tools + "/project.tar"
		quick = slices.DeleteFunc(bench.Names(), func(name string) bool { return name == "desktop" }) // Its template takes minutes to build.
	}
	output, err := s.shell("/", "ramet bench --json --scale 0.02 --settle 50ms"+byBackEnd(clients+" "+strings.Join(quick, " "), " --isolation microvm")).Output()
	must(t, err)
	var report bench.Report
	must(t, json.Unmarshal(output, &report))
	counts := make(map[string]int)
	for _, series := range report.Series {
		counts[series.Name] = len(series.Samples)
	}
	for name, want := range byBackEnd(map[string]int{"baseline: runc run (R)": 1, "10 in a row: create": 10, "2 at once: teardown": 2, "E2B's JavaScript client: whole cycle": 1, "Python SDK with asyncio: more than Go's": 4, "TypeScript SDK: whole cycle": 4, "exec: back to back": 4, "10 idle: PSS of each": 10, "download by curl: from a sandbox": 1},
		map[string]int{"boot: cold, to first output": 1, "boot: guest memory private to a fresh child": 5, "exec: back to back": 4}) {
		equal(t, name+itoa(counts[name]), name+itoa(want))
	}
	var compared []string
	for _, comparison := range report.Comparisons {
		compared = append(compared, comparison.Name)
	}
	for _, name := range byBackEnd(benchComparisons(), nil) {
		contains(t, strings.Join(compared, "\n"), name)
	}
	equal(t, []bool{report.R > 0, report.Emulated}, []bool{true, onMicroVM && accel == "tcg"})
	running, err := s.List(bounded(t), ramet.Running)
	must(t, err)
	equal(t, len(running), 0)
}

func TestDemo(t *testing.T) {
	output := startServer(t).script("..", "examples/demo.sh")
	contains(t, output, "Hello from Python")
	contains(t, output, "out of memory")
	equal(t, strings.Count(output, "whole: True; request 2"), 6)
}
