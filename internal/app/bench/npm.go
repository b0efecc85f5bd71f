package bench

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	ramet "ramet/sdk/go"
)

const (
	vitePort = 5173
	// labelModule is the project's one-line module that the edits replace.
	labelModule = "/src/label.js"
)

func labelEdit(number int) edit {
	return edit{"project" + labelModule, fmt.Sprintf(`export default "edit %d";`, number)}
}

// measureNPM compares a project that is installed and has its dev server running with a sandbox that has only the edited file. Both keep the default history.
func measureNPM(r *run) {
	if r.options.NPMProject == "" {
		r.notMeasured("npm", "pass --npm-project")
		return
	}
	withPair(r, "npm", "Vite project", "empty", ramet.CreateOptions{History: &ramet.History{}}, func(p *pair) error {
		if err := r.expect(p.control.Sandbox, "mkdir -p project/src", ""); err != nil {
			return err
		}
		if err := installProject(r, p.subject.Sandbox); err != nil {
			return err
		}
		if err := startVite(r, p.subject.Sandbox); err != nil {
			return err
		}
		edits := r.scaled(30)
		if err := p.editProject(edits); err != nil {
			return err
		}
		last := labelEdit(edits)
		if err := p.forks(func(*side) probe { return firstLine(last.path, last.text) }); err != nil {
			return err
		}
		if err := checkForkServes(r, p.subject.Sandbox, edits); err != nil {
			return err
		}
		if err := p.rewinds(func(_ *side, number int) edit { return labelEdit(edits + 1 + number) }); err != nil {
			return err
		}
		return checkServesEdit(r, p.subject.Sandbox, labelEdit(edits+3))
	})
}

func installProject(r *run, sandbox *ramet.Sandbox) error {
	archive, err := os.Open(r.options.NPMProject)
	if err != nil {
		return err
	}
	defer archive.Close()
	if _, err := sandbox.Files().UploadTar(r.ctx, "project", archive); err != nil {
		return err
	}
	// The upload gets a step of its own, so that the next is only npm's.
	if err := r.ready(sandbox); err != nil {
		return err
	}
	if err := awaitStoredStep(r, sandbox); err != nil {
		return err
	}
	// The cache goes where npm keeps it. In the project, the dev server would watch it.
	if err := r.expect(sandbox, "mv project/.npm .", ""); err != nil {
		return err
	}
	err = r.series(milliseconds, "npm: npm ci").time(func() error {
		_, err := r.output(sandbox, "bash", "-c", "cd project && npm ci --offline --no-audit --no-fund")
		return err
	})
	if err != nil {
		return err
	}
	if err := r.series(milliseconds, "npm: the save after npm ci").time(func() error { return awaitSave(r, sandbox) }); err != nil {
		return err
	}
	step, err := storedStep(r, sandbox)
	if err != nil {
		return err
	}
	r.series(mebibytes, "npm: the step of npm ci, on disk").add(float64(*step.Bytes)/mebibyte, nil)
	stdout, err := r.output(sandbox, "bash", "-c", "set -o pipefail; find project/node_modules -type f | wc -l")
	if err != nil {
		return err
	}
	count, err := strconv.Atoi(strings.TrimSpace(stdout))
	if err != nil {
		return err
	}
	r.series("files", "npm: installed").add(float64(count), nil)
	return nil
}

var bundledMUI = regexp.MustCompile(`/node_modules/\.vite/deps/@mui_material\.js\?v=\w+`)

// startVite returns once the dev server has served the page's modules, for which it first bundles the dependencies.
func startVite(r *run, sandbox *ramet.Sandbox) error {
	if _, err := sandbox.Start(r.ctx, ramet.Command{Line: "cd project && npm run dev"}); err != nil {
		return err
	}
	if _, err := r.awaitServed(sandbox, "/src/main.jsx", "createRoot"); err != nil {
		return err
	}
	app, err := r.awaitServed(sandbox, "/src/App.jsx", "@mui_material.js")
	if err != nil {
		return err
	}
	if _, err := r.awaitServed(sandbox, bundledMUI.FindString(app), "ButtonBase"); err != nil {
		return err
	}
	// From now on Vite has the module in its cache, and only a watch can tell it of an edit.
	if _, err := r.awaitServed(sandbox, labelModule, labelEdit(0).text); err != nil {
		return err
	}
	r.sleep(r.options.Settle)
	if err := r.ready(sandbox); err != nil {
		return err
	}
	step, err := storedStep(r, sandbox)
	if err != nil {
		return err
	}
	r.series(mebibytes, "npm: the step after the dev server's start, on disk").add(float64(*step.Bytes)/mebibyte, nil)
	return nil
}

func (p *pair) editProject(edits int) error {
	times := p.row(milliseconds, "an edit")
	sizes := p.row(kibibytes, "an edit's step, on disk")
	served := p.series(milliseconds, "npm: a request for the edited module")
	err := p.inTurns(edits, []row{times, sizes}, func(s *side, round int) error {
		// Vite's watcher takes changes that come within 50 ms for one.
		p.sleep(100 * time.Millisecond)
		e := labelEdit(round)
		if err := sampleStep(p.run, times.of(s), sizes.of(s), s.Sandbox, e); err != nil {
			return err
		}
		if s == p.control {
			return nil
		}
		return served.time(func() error {
			_, err := p.awaitServed(s.Sandbox, labelModule, e.text)
			return err
		})
	})
	if err != nil {
		return err
	}
	steps, err := p.subject.Steps(p.ctx)
	if err != nil {
		return err
	}
	var made, kept int
	for _, step := range steps {
		made = step.Number + 1
		if step.Available {
			kept++
		}
	}
	p.series("steps", "npm: made by the last edit").add(float64(made), nil)
	p.series("steps", "npm: kept of those").add(float64(kept), nil)
	return nil
}

// checkForkServes has a child's dev server serve an edit of its own, which the parent's must not.
func checkForkServes(r *run, parent *ramet.Sandbox, edits int) error {
	children, err := parent.Fork(r.ctx, ramet.ForkOptions{})
	if err != nil {
		return err
	}
	defer r.removeAll(children)
	if err := checkServesEdit(r, children[0], labelEdit(edits+1)); err != nil {
		return err
	}
	_, err = r.awaitServed(parent, labelModule, labelEdit(edits).text)
	return err
}

func checkServesEdit(r *run, sandbox *ramet.Sandbox, e edit) error {
	// This puts the module in Vite's cache, so that the edit needs the watch.
	if _, err := r.awaitServed(sandbox, labelModule, "export default"); err != nil {
		return err
	}
	r.sleep(100 * time.Millisecond)
	if err := apply(r, sandbox, e); err != nil {
		return err
	}
	_, err := r.awaitServed(sandbox, labelModule, e.text)
	return err
}

// awaitServed asks the dev server for a path until the answer has some text. It runs no command, and so leaves no step.
func (r *run) awaitServed(sandbox *ramet.Sandbox, path, text string) (string, error) {
	ctx, cancel := context.WithTimeout(r.ctx, 3*time.Minute)
	defer cancel()
	for {
		body, err := fetch(ctx, sandbox, vitePort, path)
		if err == nil && strings.Contains(body, text) {
			return body, nil
		}
		if err == nil {
			err = fmt.Errorf("it serves %.200q", body)
		}
		r.sleep(20 * time.Millisecond)
		if ctx.Err() != nil {
			return "", fmt.Errorf("the dev server's %s lacks %q: %w", path, text, err)
		}
	}
}

func fetch(ctx context.Context, sandbox *ramet.Sandbox, port int, path string) (string, error) {
	tunnel, err := sandbox.Dial(ctx, port)
	if err != nil {
		return "", err
	}
	defer tunnel.Reset()
	stop := context.AfterFunc(ctx, tunnel.Reset)
	defer stop()
	if _, err := fmt.Fprintf(tunnel, "GET %s HTTP/1.1\r\nHost: localhost\r\n\r\n", path); err != nil {
		return "", err
	}
	response, err := http.ReadResponse(bufio.NewReader(tunnel), nil)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return "", err
	}
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%s: %.200q", response.Status, body)
	}
	return string(body), nil
}
