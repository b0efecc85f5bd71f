package bench

import (
	"fmt"
	"path"
	"slices"
	"strings"

	ramet "ramet/sdk/go"
)

// A workspace is a pair whose subject has written and read a tree of files. Its control has only ten of them.
type workspace struct {
	*pair
	// spread are those ten, each of which begins with its own path.
	spread []string
}

func measureWorkspace(r *run) {
	t := r.tree("tree", r.options.Files)
	full := fmt.Sprintf("%d files", t.count)
	withPair(r, "workspace", full, "empty", ramet.CreateOptions{}, func(p *pair) error {
		w, err := p.fill(t)
		if err != nil {
			return err
		}
		return w.withoutHistory()
	})
	r.sleep(r.options.Settle)
	withPair(r, "workspace with history", full, "empty", ramet.CreateOptions{History: roomyHistory}, func(p *pair) error {
		w, err := p.fill(t)
		if err != nil {
			return err
		}
		return w.withHistory()
	})
}

// fill reads in a second command, so that with history a save lies between the writing and the reading.
func (p *pair) fill(t tree) (workspace, error) {
	w := workspace{pair: p}
	trees := map[*side]tree{p.subject: t, p.control: t.onlyTen()}
	err := p.both(func(s *side) error {
		work, err := p.workOn(s.Sandbox, trees[s], "write")
		if err != nil {
			return err
		}
		w.spread = work.Spread
		_, err = p.workOn(s.Sandbox, trees[s], "walk", "read")
		return err
	})
	return w, err
}

// readOne reads a file from the middle of the tree.
func (w workspace) readOne(*side) probe { return firstLine(w.spread[5], w.spread[5]) }

func (w workspace) withoutHistory() error {
	trusted := make(map[*side]string)
	for _, s := range []*side{w.subject, w.control} {
		snapshot, err := s.Snapshot(w.ctx, ramet.SnapshotOptions{})
		if err != nil {
			return err
		}
		defer removeSnapshot(w.run, snapshot.ID)
		trusted[s] = snapshot.ID
	}
	if err := w.idleMemory(); err != nil {
		return err
	}
	if err := w.forks(w.readOne); err != nil {
		return err
	}
	if err := w.branches(trusted); err != nil {
		return err
	}
	return w.resumes()
}

func (w workspace) withHistory() error {
	if err := w.awaitStored(); err != nil {
		return err
	}
	if err := w.idleMemory(); err != nil {
		return err
	}
	if err := w.forks(w.readOne); err != nil {
		return err
	}
	if err := w.steps("a command that changes one file", w.scaled(100), w.changeOne); err != nil {
		return err
	}
	if err := w.wideSteps(); err != nil {
		return err
	}
	return w.rewinds(func(_ *side, number int) edit { return edit{w.spread[5], fmt.Sprint("version ", number)} })
}

func (w workspace) changeOne(_ *side, round int) edit {
	return edit{w.spread[round%len(w.spread)], fmt.Sprint("round ", round)}
}

// wideSteps gives the subject one very large directory too.
func (w workspace) wideSteps() error {
	t := w.tree("wide", 50000)
	wide, err := w.fill(t)
	if err != nil {
		return err
	}
	if err := w.awaitStored(); err != nil {
		return err
	}
	where := fmt.Sprintf(" in a directory of %d", t.count)
	if err := w.steps("a command that changes one file"+where, w.scaled(100), wide.changeOne); err != nil {
		return err
	}
	return w.steps("a command that adds one file"+where, w.scaled(100), func(s *side, round int) edit {
		added := wide.changeOne(s, round)
		added.path += fmt.Sprint(".", round)
		return added
	})
}

func (w workspace) resumes() error {
	resumes := w.row(milliseconds, "resume to first output")
	pauses := w.row(milliseconds, "pause")
	return w.inTurns(w.scaled(20), []row{resumes, pauses}, func(s *side, _ int) error {
		err := pauses.of(s).time(func() error {
			paused, err := s.Pause(w.ctx, ramet.PauseOptions{})
			if err == nil && paused.State != ramet.Paused {
				return fmt.Errorf("it is %s after a pause", paused.State)
			}
			return err
		})
		if err != nil {
			return err
		}
		w.sleep(w.options.Settle / 12)
		return resumes.of(s).time(func() error { return w.probe(s.Sandbox, w.readOne(s)) })
	})
}

// branches has a new child add a line to each of the ten files. It diffs that, grades it on a snapshot from before, and merges it.
func (w workspace) branches(trusted map[*side]string) error {
	diffs := w.row(milliseconds, "diff of ten files")
	grades := w.row(milliseconds, "grade of ten files")
	merges := w.row(milliseconds, "merge of ten files")
	return w.inTurns(w.scaled(20), []row{diffs, grades, merges}, func(s *side, round int) error {
		children, err := s.Fork(w.ctx, ramet.ForkOptions{})
		if err != nil {
			return err
		}
		defer w.removeAll(children)
		b := branch{workspace: w, parent: s.Sandbox, child: children[0], added: fmt.Sprintln("round", round)}
		if err := b.change(); err != nil {
			return err
		}
		w.sleep(w.options.Settle / 12)
		if err := diffs.of(s).time(b.diff); err != nil {
			return err
		}
		if err := grades.of(s).time(func() error { return b.grade(trusted[s]) }); err != nil {
			return err
		}
		w.sleep(w.options.Settle / 12)
		if err := merges.of(s).time(b.merge); err != nil {
			return err
		}
		return w.probe(s.Sandbox, b.lastLines())
	})
}

// A branch is a child that has added one line to each of a workspace's ten files.
type branch struct {
	workspace     workspace
	parent, child *ramet.Sandbox
	added         string
}

func (b branch) change() error {
	return b.workspace.expect(b.child, fmt.Sprintf("for path in %s; do printf %s >>$path; done", strings.Join(b.workspace.spread, " "), shellQuoted(b.added)), "")
}

func (b branch) lastLines() probe {
	return probe{"tail -qn 1 " + strings.Join(b.workspace.spread, " "), strings.Repeat(b.added, len(b.workspace.spread))}
}

func (b branch) diff() error {
	diff, err := b.workspace.client.Diff(b.workspace.ctx, b.parent.Now(), b.child.Now(), ramet.DiffOptions{})
	if err != nil {
		return err
	}
	for _, change := range diff.Changes {
		if !strings.HasSuffix(change.Patch, "\n+"+b.added) {
			return fmt.Errorf("the patch of %s is %.300q", change.Path, change.Patch)
		}
	}
	return b.checkChanges(diff.Changes)
}

func (b branch) grade(snapshot string) error {
	check := b.lastLines()
	root := path.Join(b.workspace.spread[0], "../../..")
	grade, err := b.workspace.client.Grade(b.workspace.ctx, ramet.GradeOptions{Snapshot: snapshot, Work: b.child.Now(), Paths: []string{root + "/"}, Line: check.line})
	if err != nil {
		return err
	}
	if grade.ExitCode != 0 || grade.Stdout != check.want {
		return fmt.Errorf("the grading ended with %d, and printed %q and %q", grade.ExitCode, grade.Stdout, grade.Stderr)
	}
	return b.checkPaths(grade.Applied)
}

func (b branch) merge() error {
	merge, err := b.parent.Merge(b.workspace.ctx, b.child.Now(), ramet.MergeOptions{})
	if err != nil {
		return err
	}
	if !merge.Merged {
		return fmt.Errorf("the merge has conflicts: %.300s", fmt.Sprint(merge.Conflicts))
	}
	return b.checkChanges(merge.Changes)
}

func (b branch) checkChanges(changes []ramet.Change) error {
	var paths []string
	for _, change := range changes {
		paths = append(paths, change.Path)
	}
	return b.checkPaths(paths)
}

func (b branch) checkPaths(paths []string) error {
	if !slices.Equal(slices.Sorted(slices.Values(paths)), slices.Sorted(slices.Values(b.workspace.spread))) {
		return fmt.Errorf("%d paths are not the ten that changed: %.300s", len(paths), fmt.Sprint(paths))
	}
	return nil
}
