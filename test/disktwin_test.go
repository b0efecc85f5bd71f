package test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"

	ramet "ramet/sdk/go"
)

// twin is a sandbox, and a directory on the host to which the same has been done. The sandbox has a history, so each command ends with a save.
type twin struct {
	*box
	chance *rand.Rand
	host   *hostDriver
	// log makes the host's directory again. Its comments say what else was done to the sandbox.
	log    []string
	states []diskState
}

// diskState is a moment that can be compared, or gone back to.
type diskState struct {
	ref   ramet.Ref
	log   []string
	files diskSurvey
}

// plantDisk builds the template, and returns the state of that.
func (s *testServer) plantDisk() diskState {
	host := startHostDriver(s.t)
	defer host.stop()
	statements := valueOf[[]string](s.t, host, "invent.planting()")
	s.buildDiskTemplate(statements)
	host.ask(statements...)
	return diskState{log: append(statements, "invent.note_image()"), files: surveyOf(s.t, host)}
}

func (s *testServer) newTwin(image diskState, stream uint64) *twin {
	w := &twin{box: s.box(ramet.CreateOptions{Template: "disk", History: &ramet.History{MaxSteps: 10000, MaxMiB: 20000}}), chance: rand.New(rand.NewPCG(seed(), stream))}
	w.startDriver()
	w.replay(image.log)
	return w
}

func (w *twin) replay(log []string) {
	if w.host != nil {
		w.host.stop()
	}
	w.log = slices.Clone(log)
	w.host = startHostDriver(w.t)
	w.host.ask(log...)
}

func (w *twin) note(event string) { w.log = append(w.log, "None # "+event) }

// explain is deferred, and shows how a twin came to fail.
func (w *twin) explain() {
	if !w.t.Failed() || w.log == nil {
		return
	}
	if path := os.Getenv("RAMET_TEST_LOG"); path != "" {
		must(w.t, os.WriteFile(path, []byte(strings.Join(w.log, "\n")+"\n"), 0o644))
	}
	w.t.Logf("the last that was done to %s:\n%s", w.sandbox.ID, strings.Join(w.log[max(0, len(w.log)-40):], "\n"))
	w.log = nil
}

// do runs statements on both sides.
func (w *twin) do(statements ...string) {
	w.t.Helper()
	w.expect(statements, w.host.ask(statements...))
}

// doAll runs the list of statements that an expression gives on the host.
func (w *twin) doAll(list string) {
	w.t.Helper()
	w.do(valueOf[[]string](w.t, w.host, list)...)
}

// expect runs in the sandbox what the host has run.
func (w *twin) expect(statements []string, want []json.RawMessage) {
	w.t.Helper()
	defer w.explain()
	for i, got := range w.ask(statements...) {
		w.log = append(w.log, statements[i])
		if string(got) != string(want[i]) {
			w.t.Fatalf("%s\ngives %.2000s\nnot   %.2000s", statements[i], got, want[i])
		}
	}
	w.note("save")
}

// What invented statements may do.
const (
	anything  = "False"
	onlyEdits = "True"
)

func (w *twin) invent(kinds string) string {
	return valueOf[string](w.t, w.host, fmt.Sprintf("invent.statement(%d, only_edits=%s, on_microvm=%s)", w.chance.Uint32(), kinds, byBackEnd("False", "True")))
}

// rehearse runs up to so many random statements on the host, and returns them with their values.
func (w *twin) rehearse(most int, kinds string) (statements []string, values []json.RawMessage) {
	w.t.Helper()
	for range 1 + w.chance.IntN(most) {
		statement := w.invent(kinds)
		statements = append(statements, statement)
		values = append(values, w.host.ask(statement)...)
	}
	return statements, values
}

// improvise runs them on both sides.
func (w *twin) improvise(most int, kinds string) []string {
	w.t.Helper()
	statements, want := w.rehearse(most, kinds)
	w.expect(statements, want)
	return statements
}

// check compares all files.
func (w *twin) check() {
	w.t.Helper()
	defer w.explain()
	sameEntries(w.t, "the sandbox's files and the host's", surveyOf(w.t, w.box), surveyOf(w.t, w.host))
}

func (w *twin) split() *twin {
	child := &twin{box: w.fork(1)[0], chance: w.chance}
	child.replay(w.log)
	child.note("fork")
	return child
}

// splitDuring saves a few times and then forks, while a slow statement is at work. Both copies finish it.
func (w *twin) splitDuring(statement string) *twin {
	w.t.Helper()
	defer w.explain()
	want := w.host.ask(statement)
	w.log = append(w.log, statement)
	w.feed(sendRequest, encodeStatements([]string{statement}))
	for range 3 {
		w.run("true")
	}
	child := w.split()
	for _, each := range []*twin{w, child} {
		equal(w.t, decodeAnswers(w.t, each.run(readAnswer)), want)
	}
	return child
}

func (w *twin) discard() {
	w.remove()
	w.host.stop()
}

const allStamps = "survey.stamps(files, directories)"

// keepsStamps checks that inode numbers and times are the same in the twin that an event returns.
func (w *twin) keepsStamps(event func() *twin) *twin {
	w.t.Helper()
	before := valueOf[map[string]string](w.t, w.box, allStamps)
	next := event()
	defer next.explain()
	sameEntries(w.t, "inode numbers and times", valueOf[map[string]string](w.t, next.box, allStamps), before)
	return next
}

// editAndStamp reads the stamps before any save has seen the last edits.
func (w *twin) editAndStamp() {
	w.t.Helper()
	statements, want := w.rehearse(12, anything)
	w.expect(append(statements, "globals().update(before="+allStamps+")"), append(want, json.RawMessage("null")))
	defer w.explain()
	sameEntries(w.t, "inode numbers and times", valueOf[map[string]string](w.t, w.box, allStamps), valueOf[map[string]string](w.t, w.box, "before"))
}

func (w *twin) resumeWithFilesOnly() {
	w.t.Helper()
	if w.chance.IntN(2) == 0 {
		w.pause()
	} else {
		must(w.t, errorOf(w.sandbox.Pause(bounded(w.t), ramet.PauseOptions{FilesOnly: true})))
	}
	must(w.t, errorOf(w.sandbox.Resume(bounded(w.t), ramet.ResumeOptions{FilesOnly: true})))
	w.note("resume with files only")
	w.startDriver()
	w.do("let_go()")
}

func (w *twin) present() diskState {
	return diskState{w.sandbox.Now(), slices.Clone(w.log), surveyOf(w.t, w.host)}
}

// mark adds the present state to those that the twin can go back to.
func (w *twin) mark() {
	w.run("true")
	steps, err := w.sandbox.Steps(bounded(w.t))
	must(w.t, err)
	state := w.present()
	state.ref = w.sandbox.At(steps[len(steps)-1].Number)
	w.states = append(w.states, state)
}

func (w *twin) rewind(to diskState) {
	must(w.t, errorOf(w.sandbox.Rewind(bounded(w.t), *to.ref.Step)))
	w.replay(to.log)
	w.note("rewind")
}
