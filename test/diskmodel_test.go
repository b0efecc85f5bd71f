package test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"ramet/internal/server"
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

// improvise runs up to so many random statements, and returns them.
func (w *twin) improvise(most int, kinds string) (statements []string) {
	w.t.Helper()
	var want []json.RawMessage
	for range 1 + w.chance.IntN(most) {
		statement := valueOf[string](w.t, w.host, fmt.Sprintf("invent.statement(%d, only_edits=%s, on_microvm=%s)", w.chance.Uint32(), kinds, byBackEnd("False", "True")))
		statements = append(statements, statement)
		want = append(want, w.host.ask(statement)...)
	}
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
	defer w.explain()
	statement := valueOf[string](w.t, w.host, fmt.Sprintf("invent.statement(%d, False, %s)", w.chance.Uint32(), byBackEnd("False", "True")))
	want := w.host.ask(statement)
	got := w.ask(statement, allStamps)
	w.log = append(w.log, statement)
	equal(w.t, string(got[0]), string(want[0]))
	var before map[string]string
	must(w.t, json.Unmarshal(got[1], &before))
	w.note("save")
	sameEntries(w.t, "inode numbers and times", valueOf[map[string]string](w.t, w.box, allStamps), before)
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

// diskFamily is twins that come from one, and the random things that are done to them.
type diskFamily struct {
	t       *testing.T
	chance  *rand.Rand
	image   diskState
	members []*twin
}

func anyOf[Value any](chance *rand.Rand, values []Value) Value {
	return values[chance.IntN(len(values))]
}

func (f *diskFamily) adopt(child *twin) {
	f.members = append(f.members, child)
	if len(f.members) <= 3 {
		return
	}
	i := f.chance.IntN(len(f.members))
	f.members[i].discard()
	f.members = slices.Delete(f.members, i, i+1)
}

func (f *diskFamily) fork(w *twin) {
	f.adopt(w.keepsStamps(w.split))
}

func (f *diskFamily) pause(w *twin) {
	w.keepsStamps(func() *twin {
		w.pause()
		w.note("pause")
		return w
	})
}

func (f *diskFamily) rewind(w *twin) {
	w.mark()
	w.improvise(8, anything)
	w.rewind(anyOf(f.chance, w.states))
}

// compare takes any earlier state of any member, or the image.
func (f *diskFamily) compare(w *twin) {
	states := []diskState{f.image}
	for _, member := range f.members {
		states = append(states, member.states...)
	}
	w.mark()
	defer w.explain()
	w.server.checkDiff(anyOf(f.chance, states), anyOf(f.chance, w.states))
	w.server.checkDiff(anyOf(f.chance, f.members).present(), w.present())
}

// rival has two siblings make the same edits with different data, and give them the same mtime. Their disks then have the same layout.
func (f *diskFamily) rival(w *twin) {
	siblings := []*twin{w.split(), w.split()}
	siblings[0].do("set_salt(1)")
	siblings[1].do("set_salt(2)")
	siblings[0].do("write('/rival', 0, 1, 5000)")
	siblings[1].do("write('/rival', 0, 1, 5000)")
	siblings[1].do(siblings[0].improvise(12, onlyEdits)...)
	for _, sibling := range siblings {
		sibling.do(valueOf[[]string](f.t, sibling.host, "invent.ageing()")...)
	}
	defer siblings[1].explain()
	w.server.checkDiff(siblings[0].present(), siblings[1].present())
	siblings[0].discard()
	siblings[1].do("os.unlink('/rival')", "set_salt(0)")
	f.adopt(siblings[1])
}

func (f *diskFamily) merge(w *twin) {
	target := w.split()
	target.do("let_go()")
	base := target.present()
	source := target.split()
	source.improvise(6, onlyEdits)
	target.improvise(3, onlyEdits)
	defer source.explain()
	defer target.explain()
	target.checkMerge(base, source.present(), ramet.MergeOptions{})
	source.discard()
	target.discard()
}

// live does each of the things to some member, in a random order and with random statements before each.
func (f *diskFamily) live(events ...func(*twin)) {
	f.chance.Shuffle(len(events), func(i, j int) { events[i], events[j] = events[j], events[i] })
	for _, event := range events {
		w := anyOf(f.chance, f.members)
		for range 2 {
			w.improvise(24, anything)
		}
		event(w)
	}
}

func (f *diskFamily) allEvents() []func(*twin) {
	return []func(*twin){f.fork, f.fork, f.pause, f.rewind, f.compare, f.rival, f.merge, (*twin).check, (*twin).editAndStamp, (*twin).resumeWithFilesOnly}
}

// diskUse is what df and df -i show as free.
const diskUse = "stat -f -c '%f blocks and %d inodes' /"

// empty ends the driver, and removes all its files.
func (b *box) empty() {
	b.t.Helper()
	processes, err := b.sandbox.Processes(bounded(b.t))
	must(b.t, err)
	for _, process := range processes {
		if process.Exit == nil {
			must(b.t, process.Signal(bounded(b.t), "SIGKILL"))
		}
	}
	b.run("rm -r " + diskRoot)
}

// end checks each member's files, and that all the room that they took comes back.
func (f *diskFamily) end() {
	unused := f.members[0].server.box(ramet.CreateOptions{Template: "disk"})
	unused.empty()
	free := unused.run(diskUse)
	unused.remove()
	for _, w := range f.members {
		w.check()
		w.server.checkDiff(f.image, w.present())
		w.empty()
		w.awaitFree(free)
		w.discard()
	}
}

// awaitFree gives the files of a killed process time to close.
func (b *box) awaitFree(want string) {
	b.t.Helper()
	var got string
	defer func() {
		if b.t.Failed() {
			b.t.Logf("free are %s", got)
		}
	}()
	eventually(b.t, want+" are free", func() bool {
		got = b.run("sync; " + diskUse)
		return got == want
	})
}

func startDiskFamily(t *testing.T, stream uint64) *diskFamily {
	s := startServer(t, withSpares, func(o *server.Options) { o.Limits.MemoryMiB = 8192 })
	image := s.plantDisk()
	first := s.newTwin(image, stream)
	return &diskFamily{t, first.chance, image, []*twin{first}}
}

func TestDiskModel(t *testing.T) {
	f := startDiskFamily(t, 2)
	for range scaled(1, 25) {
		f.live(f.allEvents()...)
	}
	f.end()
}

// A sentry drops the inodes that nothing holds once it has some 8,000. Here that happens between statements and in the middle of them.
func TestDiskModelInACrowd(t *testing.T) {
	const crowd = "'/steady-crowd', 20000" // No invented statement touches such a name.
	f := startDiskFamily(t, 3)
	first := f.members[0]
	first.improvise(100, anything)
	first.do("crowd("+crowd+", 4)", "begin_listing('crowd', '/steady-crowd')")
	stir := func(w *twin) {
		w.keepsStamps(func() *twin {
			w.do(fmt.Sprintf("stir(%s, 4, %d)", crowd, f.chance.Uint32()))
			return w
		})
	}
	first.mark()
	stir(first)
	first.do("end_listing('crowd')")
	first.server.checkDiff(first.states[0], first.present())
	first.start(ramet.Command{Line: "while :; do find " + diskRoot + "/steady-crowd -size +1G; done 2>/dev/null"})
	f.live(f.pause)
	for range scaled(0, 2) {
		f.live(append(f.allEvents(), stir, stir)...)
	}
	f.end()
}
