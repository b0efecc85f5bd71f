//go:build soak

package test

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	ramet "ramet/sdk/go"
)

// agent calls the tools as a model would, in its default sandbox.
type agent struct {
	t *testing.T
	*mcpCaller
}

func (a agent) use(tool string, arguments map[string]any) string {
	a.t.Helper()
	encoded, err := json.Marshal(arguments)
	must(a.t, err)
	answer := a.call(tool, string(encoded))
	if !strings.HasPrefix(answer, "status 200") || strings.Contains(answer, `"isError":true`) {
		a.t.Fatalf("%s %s: %s", tool, encoded, answer)
	}
	return answer
}

func (a agent) run(line string) {
	a.t.Helper()
	contains(a.t, a.use("run_command", map[string]any{"command": line}), "[exit code 0]")
}

// awaitServed is one command, and so leaves one step. It lingers, since Vite's watcher drops a change within 50 ms of the last.
func (a agent) awaitServed(path, text string) {
	a.t.Helper()
	a.run(fmt.Sprintf(`until curl -s localhost:5173%s | grep -F '%s'; do sleep 0.1; done; sleep 0.1`, path, text))
}

// relabel needs the dev server's watch, since that has the module's last version in its cache.
func (a agent) relabel(from, to int) {
	a.t.Helper()
	a.use("edit_file", map[string]any{"path": "project/src/label.js", "old_text": label(from), "new_text": label(to)})
	a.awaitServed("/src/label.js", label(to))
}

func label(number int) string { return fmt.Sprintf(`"edit %d"`, number) }

func TestMCPRunsARealProjectAndKeepsItsSteps(t *testing.T) {
	const edits, kept = 110, 100
	usualPatience := patience
	patience *= 5 // npm ci takes a minute or more on a busy host.
	defer func() { patience = usualPatience }()
	s := startServer(t)
	a := agent{t, s.mcpSession(adminKey)}
	a.run("true")
	running, err := s.List(bounded(t), ramet.Running)
	must(t, err)
	equal(t, len(running), 1)
	sandbox := running[0]
	project, err := os.Open(tools + "/project.tar")
	must(t, err)
	defer project.Close()
	must(t, errorOf(sandbox.Files().UploadTar(bounded(t), "project", project)))
	install := map[string]any{"command": "mv project/.npm . && cd project && npm ci --offline --no-audit --no-fund", "timeout_seconds": patience / time.Second}
	contains(t, a.use("run_command", install), "[exit code 0]")
	a.run("test $(find project/node_modules -type f | wc -l) -gt 40000")
	a.run("cd project && { npm run dev >/tmp/vite.log 2>&1 & }")
	a.awaitServed("/src/App.jsx", "@mui_material.js")
	a.awaitServed("/src/label.js", label(0))
	for number := 1; number <= edits; number++ {
		a.relabel(number-1, number)
	}

	// The limit of disk space drops steps only as they reach the disk.
	eventually(t, "the last step is stored", func() bool {
		steps, err := sandbox.Steps(bounded(t))
		must(t, err)
		return steps[len(steps)-1].Bytes != nil
	})
	steps, err := sandbox.Steps(bounded(t))
	must(t, err)
	var sizes []int64
	for _, step := range steps {
		equal(t, []bool{step.Available, step.Bytes != nil}, []bool{true, true})
		sizes = append(sizes, *step.Bytes>>10)
	}
	t.Log("KiB of each step:", sizes)
	equal(t, len(steps), kept)

	oldest, itsEdit := steps[0], edits-kept/2+1 // An edit has a step, and so has the command after it.
	contains(t, a.use("list_steps", map[string]any{}), fmt.Sprintf(`\n%d: changes`, oldest.Number))
	contains(t, a.use("rewind_sandbox", map[string]any{"step": oldest.Number}), fmt.Sprint("is as it was after step ", oldest.Number))
	a.awaitServed("/src/label.js", label(itsEdit))
	a.relabel(itsEdit, edits+1)
	contains(t, a.send("DELETE", ""), "status 204")
}
