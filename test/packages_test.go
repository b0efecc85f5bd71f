//go:build packages

package test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"ramet/internal/image/builtin"
	ramet "ramet/sdk/go"
)

// runcBundle has the base template's files, and the suites in the user's home.
func runcBundle(t *testing.T, s *testServer) (run func(line string) (stdout, stderr string)) {
	dir := t.TempDir()
	s.script(dir, "runc spec && fsck.erofs --extract=rootfs --preserve "+builtin.Base.Cached()+" && tar xf "+tools+"/packages/suites.tar -C rootfs/home/user && echo 127.0.0.1 localhost runc >rootfs/etc/hosts")
	var spec map[string]any
	must(t, json.Unmarshal([]byte(textOf(t, dir+"/config.json")), &spec))
	return func(line string) (string, string) {
		spec["root"], spec["process"] = map[string]any{"path": "rootfs"}, map[string]any{
			"args": []string{"bash", "-c", line}, "cwd": "/home/user", "user": map[string]int{"uid": 1000, "gid": 1000},
			"env": []string{"PATH=/usr/local/bin:/usr/bin", "HOME=/home/user", "USER=user", "SHELL=/bin/bash"},
		}
		encoded, _ := json.Marshal(spec)
		must(t, os.WriteFile(dir+"/config.json", encoded, 0o600))
		var stderr strings.Builder
		runc := exec.Command("runc", "--root", dir+"/state", "run", "--bundle", dir, filepath.Base(s.dataDir))
		runc.Stderr = &stderr
		stdout, _ := runc.Output() // The verdicts tell.
		return string(stdout), stderr.String()
	}
}

func verdictsIn(output string) (verdicts map[string]string, passed int) {
	verdicts = make(map[string]string)
	for line := range strings.Lines(output) {
		verdict, name, _ := strings.Cut(strings.TrimSpace(line), " ")
		if verdicts[name] = verdict; verdict == "passed" {
			passed++
		}
	}
	return verdicts, passed
}

// Each test that passes under runc and not in a sandbox must be named in the docs.
func TestRealPackages(t *testing.T) {
	s, published := startServer(t), textOf(t, "../docs/reference/linux.md")
	underRunc, b := runcBundle(t, s), s.box(ramet.CreateOptions{MemoryMiB: 3072, TTL: ramet.NoTTL}) // runc sets no limit, and thread-stream writes strings of 512 MiB.
	s.script("/", "ramet exec "+b.sandbox.ID+" tar x <"+tools+"/packages/suites.tar")
	for _, name := range []string{"psutil", "watchdog", "pexpect", "sonic-boom", "thread-stream"} {
		t.Run(name, func(t *testing.T) {
			line := "set -- " + name + "\n" + textOf(t, testdata+"/packages/run.sh")
			var inside ramet.Result
			done := make(chan error)
			go func() {
				var err error
				inside, err = b.sandbox.Run(t.Context(), line)
				done <- err
			}()
			output, log := underRunc(line)
			must(t, <-done)
			must(t, os.WriteFile(tools+"/packages/"+name+".log", []byte(log+"\n\nIn a sandbox:\n"+inside.Stderr), 0o644))
			theirs, passedThere := verdictsIn(output)
			ours, passedHere := verdictsIn(inside.Stdout)
			for test := range ours {
				theirs[test] = cmp.Or(theirs[test], "not run")
			}
			t.Logf("%d tests; %d pass under runc, and %d in a sandbox", len(theirs), passedThere, passedHere)
			equal(t, passedThere > 20, true)
			for _, test := range slices.Sorted(maps.Keys(theirs)) {
				difference := fmt.Sprintf("%s: %s under runc, %s in a sandbox", test, theirs[test], cmp.Or(ours[test], "not run"))
				if theirs[test] == "passed" && ours[test] != "passed" && !strings.Contains(published, "`"+test[strings.LastIndex(test, "::")+2:]+"`") {
					t.Error(difference)
				} else if theirs[test] != ours[test] {
					t.Log(difference)
				}
			}
		})
	}
}
