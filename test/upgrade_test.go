package test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	ramet "ramet/sdk/go"
)

// buildWithAnotherState builds a ramet whose sentry saves one more field than ours.
func buildWithAnotherState(t *testing.T) string {
	dir := t.TempDir()
	root := filepath.Dir(filepath.Dir(binary))
	build := func(module, output string, replace map[string]string, args ...string) {
		overlay, _ := json.Marshal(map[string]any{"Replace": replace})
		must(t, os.WriteFile(dir+"/overlay.json", overlay, 0o600))
		command := exec.Command("go", append([]string{"build", "-C", module, "-trimpath", "-overlay", dir + "/overlay.json", "-o", output}, args...)...)
		command.Env = append(os.Environ(), "CGO_ENABLED=0")
		if log, err := command.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, log)
		}
	}
	source, err := os.ReadFile(root + "/gvisor/sentry/network.go")
	must(t, err)
	must(t, os.WriteFile(dir+"/network.go", []byte(strings.NewReplacer(
		"type networks struct {", "type networks struct {\nadded string",
		"&networks{", `&networks{added: "a field of the newer build", `,
		`[]string{"kernel", "clock"}`, `[]string{"added", "kernel", "clock"}`,
		"sink.Save(0,", "sink.Save(0, &n.added)\nsink.Save(1,", "sink.Save(1,", "sink.Save(2,",
		"source.Load(0,", "source.Load(0, &n.added)\nsource.Load(1,", "source.Load(1,", "source.Load(2,",
	).Replace(string(source))), 0o600))
	must(t, os.WriteFile(dir+"/id", []byte("newer"), 0o600))
	build(root+"/gvisor", dir+"/sentry", map[string]string{root + "/gvisor/sentry/network.go": dir + "/network.go"}, "-ldflags=-s -X main.version=newer", "./sentry")
	runtime := root + "/internal/backend/runtime"
	build(root, dir+"/ramet", map[string]string{runtime + "/sentry": dir + "/sentry", runtime + "/id": dir + "/id"}, "-ldflags=-s", "./cmd/ramet")
	return dir + "/ramet"
}

func TestPauseOfAnOlderRuntimeResumesAfterAnUpgrade(t *testing.T) {
	newer := buildWithAnotherState(t)
	s := startServerProcess(t)
	older := filepath.Base(glob(s.dataDir + "/runtimes/" + byBackEnd("*", "vm-*"))[0])
	hasNewField := func() bool {
		state, err := os.ReadFile(glob(s.dataDir + "/snapshots/sn*/state")[0])
		must(t, err)
		return byBackEnd(strings.Contains(string(state), "a field of the newer build"), !strings.Contains(s.script(s.dataDir, "cat snapshots/sn*/snapshot.json"), older))
	}
	b := s.box(usual)
	add := b.remember()
	add(b, "a")
	b.pause()
	equal(t, hasNewField(), false)
	s.kill()
	s.startBinary(newer, "--revoke-runtime", older)
	refused(t, errorOf(b.sandbox.Resume(bounded(t), ramet.ResumeOptions{})), ramet.BadSnapshot, "has revoked")
	s.kill()
	s.startBinary(newer, "--pool", "2")
	survivesPrune := func() bool {
		must(t, errorOf(s.Prune(bounded(t), ramet.PruneOptions{})))
		return glob(s.dataDir+"/runtimes/"+older+"*") != nil
	}
	equal(t, survivesPrune(), true)
	equal(t, add(b, "b"), "ab")
	child := b.fork(1)[0]
	must(t, b.sandbox.Delete(bounded(t)))
	equal(t, survivesPrune(), true)
	equal(t, add(child, "c"), "abc")
	must(t, child.sandbox.Delete(bounded(t)))
	eventually(t, "a prune removes the older runtime", func() bool { return !survivesPrune() })
	eventually(t, "its pause is collected", func() bool { return glob(s.dataDir+"/snapshots/sn*") == nil })
	s.box(usual).pause()
	equal(t, hasNewField(), true)
}
