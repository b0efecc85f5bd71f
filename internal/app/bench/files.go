package bench

import (
	_ "embed" // for the program
	"encoding/json"
	"fmt"
	"strconv"

	ramet "ramet/sdk/go"
)

//go:embed files.py
var filesProgram string

// A tree is files of 900 bytes. The layout "tree" has ten in a directory, and "wide" all in one.
type tree struct {
	layout string
	// count is a multiple of ten. Of those, every stride-th exists.
	count, stride int
}

func (r *run) tree(layout string, count int) tree {
	return tree{layout: layout, count: (r.scaled(count) + 9) / 10 * 10, stride: 1}
}

// onlyTen returns the tree with just the files that treeWork.Spread names.
func (t tree) onlyTen() tree {
	t.stride = t.count / 10
	return t
}

// treeWork is what files.py prints.
type treeWork struct {
	MS     map[string]float64
	Spread []string
}

// workOn has one command write, walk or read a tree. The last two check what they find.
func (r *run) workOn(sandbox *ramet.Sandbox, t tree, actions ...string) (work treeWork, err error) {
	argv := []string{"python3", "-c", filesProgram, t.layout, strconv.Itoa(t.count), strconv.Itoa(t.stride)}
	stdout, err := r.output(sandbox, append(argv, actions...)...)
	if err != nil {
		return work, err
	}
	err = json.Unmarshal([]byte(stdout), &work)
	return work, err
}

// roomyHistory keeps the usual number of steps, however large the workspace is.
var roomyHistory = &ramet.History{MaxMiB: 64 << 10}

// fileTimes are the series of the scenario files. Those of the work are by action.
type fileTimes struct {
	unsaved, saved map[string]*Series
	firstSave      *Series
}

// measureFiles times the work on a workspace, and its first save. It needs no size of a step, so it also measures a server that reports none.
func measureFiles(r *run) {
	t := r.tree("tree", r.options.Files)
	name := fmt.Sprintf("%d files", t.count)
	times := fileTimes{unsaved: make(map[string]*Series), saved: make(map[string]*Series)}
	for _, action := range []string{"write", "walk", "read"} {
		times.unsaved[action] = r.series(milliseconds, "%s: %s, before any save", name, action)
	}
	times.firstSave = r.series(milliseconds, "%s: the first save", name)
	for _, action := range []string{"walk", "read", "write"} {
		times.saved[action] = r.series(milliseconds, "%s: %s, after a save", name, action)
	}
	for range r.scaled(3) {
		if err := sampleFiles(r, times, t); err != nil {
			r.fail(name, err)
			return
		}
		r.sleep(r.options.Settle)
	}
	r.contrast(name+": the first save against writing", times.firstSave, times.unsaved["write"])
}

// sampleFiles uses history, so that a save follows each command, and nothing else does.
func sampleFiles(r *run, times fileTimes, t tree) error {
	sandbox, err := r.create(r.client, ramet.CreateOptions{History: roomyHistory, TTL: longTTL})
	if err != nil {
		return err
	}
	defer r.discard(sandbox)
	work, err := r.workOn(sandbox, t, "write", "walk", "read")
	if err != nil {
		return err
	}
	if err := times.firstSave.time(func() error { return awaitSave(r, sandbox) }); err != nil {
		return err
	}
	for action, series := range times.unsaved {
		series.add(work.MS[action], nil)
	}
	for _, action := range []string{"walk", "read", "write"} {
		r.sleep(r.options.Settle) // The step before goes to the disk meanwhile.
		work, err := r.workOn(sandbox, t, action)
		if err != nil {
			return err
		}
		times.saved[action].add(work.MS[action], nil)
		if err := awaitSave(r, sandbox); err != nil {
			return err
		}
	}
	_, err = r.workOn(sandbox, t, "read") // It checks the last write.
	return err
}
