package bench

import (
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
	defer unix.Unmount(filepath.Join(state, "null-netns"), unix.MNT_DETACH) //nolint:errcheck // Only runsc leaves this mount.
	if err := makeRoot(r, filepath.Join(bundle, "rootfs")); err != nil {
		r.notMeasured("baselines", err)
		return
	}
	baseline(r, "no isolation", bundle, "sh", "-c", readyLine)
	baseline(r, "bubblewrap", bundle, "bwrap", "--unshare-all", "--ro-bind", "rootfs", "/", "--proc", "/proc", "--dev", "/dev", "/bin/sh", "-c", readyLine)

	if err := writeSpec(r, bundle, "sh", "-c", readyLine); err != nil {
		r.notMeasured("runc run (R)", err)
		return
	}
	id := filepath.Base(bundle) // Each run removes its container, so the name is free again.
	runc := baseline(r, "runc run (R)", bundle, "runc", "--root", state, "run", id)
	if runc != nil && len(runc.Errors) == 0 {
		r.report.R = summarize(runc.Samples).P50
	}

	runsc, err := filepath.Abs(r.options.Runsc)
	if r.options.Runsc == "" || err != nil {
		r.notMeasured("stock runsc run", "pass --runsc")
		return
	}
	baseline(r, "stock runsc run", bundle, runsc, "--root", state, "--network=none", "run", id)
}

// baseline returns nil if the program does not work here. Its trial run is not a sample.
func baseline(r *run, name, dir string, argv ...string) *Series {
	once := func() error {
		command := exec.CommandContext(r.ctx, argv[0], argv[1:]...)
		command.Dir = dir
		output, err := command.CombinedOutput()
		if err != nil {
			return fmt.Errorf("%w: %.300q", err, output)
		}
		if string(output) != "ready\n" {
			return fmt.Errorf("wrong output: %.300q", output)
		}
		return nil
	}
	if err := once(); err != nil {
		r.notMeasured(name, err)
		return nil
	}
	series := r.series(milliseconds, "baseline: %s", name)
	for range r.scaled(50) {
		series.sample(once)
	}
	return series
}

// makeRoot makes a root file system of the host's sh and its libraries.
func makeRoot(r *run, root string) error {
	listing, _ := exec.CommandContext(r.ctx, "ldd", "/bin/sh").Output() // This fails for a static shell, which has no libraries.
	libraries := regexp.MustCompile(`/\S+`).FindAllString(string(listing), -1)
	for _, name := range append(libraries, "/bin/sh") {
		if err := copyProgram(name, filepath.Join(root, name)); err != nil {
			return err
		}
	}
	if err := os.Mkdir(filepath.Join(root, "proc"), 0o755); err != nil {
		return err
	}
	return os.Mkdir(filepath.Join(root, "dev"), 0o755)
}

func copyProgram(source, target string) error {
	content, err := os.ReadFile(source)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(target), 0o755); err != nil {
		return err
	}
	return os.WriteFile(target, content, 0o755)
}

// writeSpec writes runc's own default spec, with no terminal.
func writeSpec(r *run, bundle string, argv ...string) error {
	if err := exec.CommandContext(r.ctx, "runc", "spec", "--bundle", bundle).Run(); err != nil {
		return err
	}
	name := filepath.Join(bundle, "config.json")
	content, err := os.ReadFile(name)
	if err != nil {
		return err
	}
	var spec map[string]any
	if err := json.Unmarshal(content, &spec); err != nil {
		return err
	}
	process, ok := spec["process"].(map[string]any)
	if !ok {
		return errors.New("runc's spec has no process")
	}
	process["terminal"] = false
	process["args"] = argv
	content, err = json.Marshal(spec)
	if err != nil {
		return err
	}
	return os.WriteFile(name, content, 0o644)
}
