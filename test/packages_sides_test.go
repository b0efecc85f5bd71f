//go:build packages

package test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"ramet/internal/image/builtin"
	ramet "ramet/sdk/go"
)

// side is a place where a suite runs.
type side string

const (
	runcSide    side = "runc"
	sandboxSide side = "sandbox"
	// forkedSide is a sandbox that is forked after each forkInterval.
	forkedSide side = "forked"
	// volumeSide is a sandbox whose tests keep their files on a volume.
	volumeSide side = "volume"
)

const (
	forkInterval   = 3 * time.Second
	suiteMemoryMiB = 3072
)

// packageSides runs the suites. Each side has the base template's files, and the suites in the user's home.
type packageSides struct {
	server *testServer
	// bundle is a directory with runc's default configuration and a root file system.
	bundle string
	// prepared is forked for each run in a sandbox.
	prepared *ramet.Sandbox
}

func newPackageSides(t *testing.T, s *testServer, options ramet.CreateOptions) *packageSides {
	suites := tools + "/packages/suites.tar"
	p := &packageSides{server: s, bundle: t.TempDir(), prepared: s.box(options).sandbox}
	s.script(p.bundle, "runc spec")
	s.script(p.bundle, "fsck.erofs --extract=rootfs --preserve "+builtin.Base.Cached())
	s.script(p.bundle, "tar xf "+suites+" -C rootfs/home/user")
	s.script(p.bundle, "echo 127.0.0.1 localhost runc >rootfs/etc/hosts")
	s.script("/", "ramet exec "+p.prepared.ID+" tar x <"+suites)
	return p
}

// run returns a suite's verdicts and its log.
func (p *packageSides) run(t *testing.T, suite string, where side) (output, log string) {
	script := "set -- " + suite + "\n" + textOf(t, testdata+"/packages/run.sh")
	if where == runcSide {
		return p.runUnderRunc(t, suite, script)
	}
	prepared := &box{t: t, server: p.server, sandbox: p.prepared}
	b := prepared.fork(1)[0]
	if where == volumeSide {
		must(t, errorOf(p.server.CreateVolume(bounded(t), suite, 8192)))
		must(t, errorOf(b.sandbox.SetMounts(bounded(t), ramet.Mount{Volume: suite, Path: "/mnt/volume"})))
		script = "export TMPDIR=/mnt/volume\n" + script
	}
	id := b.start(ramet.Command{Line: "exec >/tmp/verdicts 2>/tmp/log\n" + script})
	for round := 0; b.process(id).Exit == nil; round++ {
		time.Sleep(forkInterval)
		if where == forkedSide {
			forkAndKeepOne(b, round)
		}
	}
	output = b.run("cat /tmp/verdicts")
	log = b.run("tail --bytes 1000000 /tmp/log")
	must(t, b.sandbox.Delete(bounded(t)))
	return output, log
}

// forkAndKeepOne goes on in the copy and in the parent by turns, so that the run meets both sides of a save.
func forkAndKeepOne(b *box, round int) {
	if round%2 == 1 {
		b.saveInPlace()
		return
	}
	parent := b.sandbox
	b.sandbox = b.fork(1)[0].sandbox
	must(b.t, parent.Delete(bounded(b.t)))
}

func (p *packageSides) runUnderRunc(t *testing.T, suite, script string) (output, log string) {
	var spec map[string]any
	must(t, json.Unmarshal([]byte(textOf(t, p.bundle+"/config.json")), &spec))
	spec["root"] = map[string]any{"path": p.bundle + "/rootfs"}
	spec["process"] = map[string]any{
		"args": []string{"bash", "-c", script},
		"cwd":  "/home/user",
		"user": map[string]int{"uid": 1000, "gid": 1000},
		"env":  []string{"PATH=/usr/local/bin:/usr/bin", "HOME=/home/user", "USER=user", "SHELL=/bin/bash"},
	}
	if suite == "bubblewrap" { // A user namespace can mount /proc only if no part of it is covered.
		linux := spec["linux"].(map[string]any)
		delete(linux, "maskedPaths")
		delete(linux, "readonlyPaths")
	}
	encoded, err := json.Marshal(spec)
	must(t, err)
	dir := t.TempDir()
	must(t, os.WriteFile(dir+"/config.json", encoded, 0o600))
	var stderr strings.Builder
	runc := exec.Command("runc", "--root", dir+"/state", "run", "--bundle", dir, filepath.Base(p.server.dataDir)+"-"+suite)
	runc.Stderr = &stderr
	stdout, _ := runc.Output() // The verdicts tell.
	return string(stdout), stderr.String()
}
