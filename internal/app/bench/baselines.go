package bench

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"

	"golang.org/x/sys/unix"
)

// baselines times the same command under other kinds of isolation, on this host.
func (r *run) baselines() {
	bundle, err := os.MkdirTemp("", "ramet-bench-")
	if err != nil {
		r.notMeasured("baselines", err)
		return
	}
	defer os.RemoveAll(bundle) //nolint:errcheck // It is only a temporary directory.
	state := filepath.Join(bundle, "state")
	defer unix.Unmount(filepath.Join(state, "null-netns"), unix.MNT_DETACH) //nolint:errcheck // Only runsc leaves it.
	if err := r.makeRoot(filepath.Join(bundle, "rootfs")); err != nil {
		r.notMeasured("baselines", err)
		return
	}
	id := filepath.Base(bundle) // Each run removes its container, so the name is free again.
	r.baseline("no isolation", bundle, "sh", "-c", readyLine)
	r.baseline("bubblewrap", bundle, "bwrap", "--unshare-all", "--ro-bind", "rootfs", "/", "--proc", "/proc", "--dev", "/dev", "/bin/sh", "-c", readyLine)
	if err := r.writeSpec(bundle, "sh", "-c", readyLine); err != nil {
		r.notMeasured("runc run (R)", err)
		return
	}
	if runc := r.baseline("runc run (R)", bundle, "runc", "--root", state, "run", id); runc != nil && len(runc.Errors) == 0 {
		r.report.R = summarize(runc.Samples).P50
	}
	if runsc, err := filepath.Abs(r.options.Runsc); r.options.Runsc == "" || err != nil {
		r.notMeasured("stock runsc run", "pass --runsc")
	} else {
		r.baseline("stock runsc run", bundle, runsc, "--root", state, "--network=none", "run", id)
	}
}

// baseline returns nil if the program does not work here. Its trial run is not a sample.
func (r *run) baseline(name, dir string, argv ...string) *Series {
	once := func() error {
		command := exec.CommandContext(r.ctx, argv[0], argv[1:]...)
		command.Dir = dir
		output, err := command.CombinedOutput()
		if err != nil || string(output) != "ready\n" {
			return fmt.Errorf("%w: %.300q", cmp.Or(err, errors.New("wrong output")), output)
		}
		return nil
	}
	if err := once(); err != nil {
		r.notMeasured(name, err)
		return nil
	}
	series := r.series(milliseconds, "baseline: %s", name)
	for range r.scaled(50) {
		_ = series.time(once) // The series keeps the error.
	}
	return series
}

// makeRoot makes a root file system of the host's sh and its libraries.
func (r *run) makeRoot(root string) error {
	libraries, _ := exec.CommandContext(r.ctx, "ldd", "/bin/sh").Output() // A static one has none.
	for _, name := range append(regexp.MustCompile(`/\S+`).FindAllString(string(libraries), -1), "/bin/sh") {
		content, err := os.ReadFile(name)
		target := filepath.Join(root, name)
		if err := errors.Join(err, os.MkdirAll(filepath.Dir(target), 0o755), os.WriteFile(target, content, 0o755)); err != nil {
			return err
		}
	}
	return errors.Join(os.Mkdir(root+"/proc", 0o755), os.Mkdir(root+"/dev", 0o755))
}

// writeSpec writes runc's own default spec, with no terminal.
func (r *run) writeSpec(bundle string, argv ...string) error {
	if err := exec.CommandContext(r.ctx, "runc", "spec", "--bundle", bundle).Run(); err != nil {
		return err
	}
	name := filepath.Join(bundle, "config.json")
	content, err := os.ReadFile(name)
	var spec map[string]any
	if err := errors.Join(err, json.Unmarshal(content, &spec)); err != nil {
		return err
	}
	process, ok := spec["process"].(map[string]any)
	if !ok {
		return errors.New("runc's spec has no process")
	}
	process["terminal"], process["args"] = false, argv
	content, err = json.Marshal(spec)
	return errors.Join(err, os.WriteFile(name, content, 0o644))
}
