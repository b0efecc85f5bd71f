package bench

import (
	"context"
	"fmt"

	ramet "ramet/sdk/go"
)

const (
	benchVolume = "ramet-bench"
	volumeDir   = "/mnt/volume"
	diskDir     = "/home/user"
)

// measureVolume compares a tree on a volume with the same tree on the same sandbox's disk.
// The CPU time is the sandbox's, and leaves out what the server does for the volume.
func measureVolume(r *run) {
	const name = "volume"
	if _, err := r.client.CreateVolume(r.ctx, benchVolume, 0); err != nil {
		r.fail(name, err)
		return
	}
	defer func() { r.fail(name, r.client.DeleteVolume(context.WithoutCancel(r.ctx), benchVolume, true)) }()
	m, err := r.startSandbox(ramet.CreateOptions{Mounts: []ramet.Mount{{Volume: benchVolume, Path: volumeDir}}})
	if err != nil {
		r.fail(name, err)
		return
	}
	s := startShell(r.ctx, m)
	defer func() { r.fail(name, s.close()) }()

	t := r.tree("tree", 5000)
	for _, dir := range []string{diskDir, volumeDir} {
		if err := s.do(t.line(dir, "write")); err != nil {
			r.fail(name, err)
			return
		}
	}
	compareWithDisk(r, s, t)
}

func compareWithDisk(r *run, s *shell, t tree) {
	name := fmt.Sprintf("walk and read %d files", t.count)
	onDisk := r.costSeries(name, "disk")
	onVolume := r.costSeries(name, "volume")
	sample := func(dir string) (cost, error) {
		r.sleep(r.options.Settle / 12)
		return timeLine([]*shell{s}, t.line(dir, "walk read"), `"read"`)
	}
	for turn := 0; turn < r.turns(loopTurns) && r.ctx.Err() == nil; turn++ {
		onDisk.add(sample(diskDir))
		onVolume.add(sample(volumeDir))
	}
	r.contrastCosts(name, "volume against disk", onVolume, onDisk)
	r.judgeRatio(onVolume.wall, onDisk.wall, atMost(3))
}

// line returns a shell line that has files.py work on the tree in a directory.
func (t tree) line(dir, actions string) string {
	return fmt.Sprintf("cd %s; python3 -c %s %s %d %d %s", dir, shellQuoted(filesProgram), t.layout, t.count, t.stride, actions)
}
