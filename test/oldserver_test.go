//go:build soak

package test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"path/filepath"
	"testing"

	ramet "ramet/sdk/go"
)

// releasedServer returns the program that testdata/releases/server.sh has built.
func releasedServer(t *testing.T, dir string) string {
	program, err := filepath.Abs("../.build/releases/" + filepath.Base(dir) + "/bin/ramet")
	must(t, err)
	must(t, onHostNetwork(func() error {
		if output, err := exec.Command(program, "prepare", "base").CombinedOutput(); err != nil {
			return fmt.Errorf("%w: %s; run make test-long", err, output)
		}
		return nil
	}))
	return program
}

// twinOf starts a sandbox from a snapshot of a twin.
func (s *testServer) twinOf(state diskState, chance *rand.Rand, filesOnly bool) *twin {
	w := &twin{box: s.box(ramet.CreateOptions{Snapshot: state.ref.Snapshot, FilesOnly: filesOnly, History: &ramet.History{MaxSteps: 10000}}), chance: chance}
	w.replay(state.log)
	if filesOnly {
		w.startDriver()
		w.do("let_go()")
	}
	return w
}

func (w *twin) snapshotState(name string) diskState {
	w.improvise(60, anything)
	w.snapshot(name)
	state := w.present()
	state.ref = ramet.Ref{Snapshot: name}
	return state
}

// checkAcrossFormats moves a sandbox of a release's runtime to today's format, and compares and merges the two.
func (w *twin) checkAcrossFormats() {
	w.t.Helper()
	w.check()
	w.mark()
	old := w.states[len(w.states)-1]
	source := w.split()
	source.do("let_go()", "write('/from-the-old-format', 0, 1, 5000)")
	w.resumeWithFilesOnly()
	equal(w.t, w.storedVersion(), 2)
	w.check()
	w.improvise(20, onlyEdits)
	w.server.checkDiff(old, w.present())
	w.server.checkDiff(w.present(), source.present())
	target := w.split()
	equal(w.t, target.checkMerge(old, source.present(), ramet.MergeOptions{Base: &old.ref}), true)
	target.discard()
	source.checkMerge(old, w.present(), ramet.MergeOptions{Base: &old.ref})
	source.discard()
}

// The release's own server stores the disk model in every way that it can, and today's goes on from each.
func TestDiskModelAcrossAnUpgrade(t *testing.T) {
	onlyOnGVisor(t, "recorded release")
	eachRelease(t, func(t *testing.T, dir string) {
		released, backups := releasedServer(t, dir), t.TempDir()
		flags := []string{"--archive", t.TempDir(), "--memory-mib", "16384"}
		var image diskState
		var snapshots []diskState
		upgraded := t.Run("upgrade", func(t *testing.T) {
			s := newTestServer(t)
			s.startBinary(released, flags...)
			image = s.plantDisk()
			running := s.newTwin(image, 5)
			snapshots = []diskState{running.snapshotState("kept"), running.snapshotState("archived")}
			must(t, errorOf(s.ArchiveSnapshot(bounded(t), "archived")))
			exported := running.snapshotState("exported")
			export := s.exportWith("exported", ramet.ExportOptions{}) // The release always includes the memory, and knows no option for it.
			must(t, s.DeleteSnapshot(bounded(t), "exported"))
			f := &diskFamily{t, running.chance, image, []*twin{running, running.split(), running.split()}}
			for range 3 {
				for _, w := range f.members {
					w.improvise(40, anything)
					w.mark()
				}
			}
			s.script(backups, "ramet backup whole")
			f.members[1].pause()
			f.members[2].archive()

			s.kill()
			s.startProcess(flags...)
			s.script(s.dataDir, "rm -rf set-aside") // The release cannot show that the steps which it had yet to collect are leftovers.
			must(t, errorOf(s.ImportSnapshot(bounded(t), "exported", bytes.NewReader(export))))
			s.checkStoredStates(image, append(snapshots, exported), f.chance)
			for _, w := range f.members {
				s.checkDiff(w.states[0], w.states[2])
				w.checkAcrossFormats()
				w.rewind(w.states[1])
				w.check()
			}
			for range 3 {
				f.live(f.allEvents()...)
			}
			f.end()
		})
		if !upgraded {
			return
		}
		t.Run("backup", func(t *testing.T) {
			s := newTestServer(t)
			s.script(backups, "ramet restore whole --data "+s.dataDir)
			s.startProcess(flags...)
			s.checkStoredStates(image, snapshots, rand.New(rand.NewPCG(seed(), 6)))
		})
	})
}

func (s *testServer) checkStoredStates(image diskState, states []diskState, chance *rand.Rand) {
	s.t.Helper()
	for _, state := range states {
		listed, err := s.SnapshotFiles(bounded(s.t), state.ref.Snapshot)
		must(s.t, err)
		paths := make(map[string]bool)
		for _, file := range listed {
			paths[file.Path] = true
		}
		files := state.files.contents()
		for _, name := range differingKeys(image.files.contents(), files) {
			if _, exists := files[name]; exists && !paths[diskRoot+name] {
				s.t.Fatalf("the list of %s lacks %q", state.ref.Snapshot, name)
			}
		}
		s.checkDiff(image, state)
		s.checkDiff(states[0], state)
		withMemory, withFiles := s.twinOf(state, chance, false), s.twinOf(state, chance, true)
		withFiles.check()
		withFiles.discard()
		withMemory.checkAcrossFormats()
		withMemory.discard()
	}
}
