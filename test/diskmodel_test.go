package test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"ramet/internal/app/server"
	ramet "ramet/sdk/go"
)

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
		sibling.doAll("invent.ageing()")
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
	parent := f.members[0]
	parent.doAll("opening.HOLD")
	f.fork(parent)
	for _, w := range f.members {
		w.doAll("opening.CHANGE")
		w.doAll("opening.USE")
	}
	for range scaled(1, 15) {
		f.live(f.allEvents()...)
	}
	f.end()
}

// A sentry evicts the inodes that nothing holds once it has some 8,000. Here that happens between statements and in the middle of them.
func TestDiskModelInACrowd(t *testing.T) {
	const path = "/steady-crowd" // No invented statement touches such a name.
	count := scaled(10_000, 20_000)
	f := startDiskFamily(t, 3)
	stir := func() string { return fmt.Sprintf("stir(%q, %d, 4, %d)", path, count, f.chance.Uint32()) }
	parent := f.members[0]
	holding := valueOf[[]string](t, parent.host, "opening.HOLD")
	parent.do(append(holding, fmt.Sprintf("crowd(%q, %d, 4)", path, count), fmt.Sprintf("begin_listing('crowd', %q)", path))...)
	parent.mark()
	child := parent.splitDuring(stir())
	child.do("end_listing('crowd')")
	child.doAll("opening.CHANGE")
	child.doAll("opening.USE")
	child.server.checkDiff(parent.states[0], child.present())
	parent.discard()

	f.members = []*twin{child}
	child.start(ramet.Command{Line: "while :; do find " + diskRoot + path + " -size +1G; done 2>/dev/null"})
	f.live(f.pause)
	forkInAStir := func(w *twin) { f.adopt(w.splitDuring(stir())) }
	for range scaled(0, 2) {
		f.live(append(f.allEvents(), forkInAStir, forkInAStir)...)
	}
	f.end()
}
