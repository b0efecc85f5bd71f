//go:build power

package test

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	ramet "ramet/sdk/go"
)

// powerLoad is one kind of work whose results must survive a power cut.
type powerLoad interface {
	// step does one operation, and notes what was asked and what was acknowledged. It fails once the power has gone.
	step(ctx context.Context) error
	// check runs on the server that has started after the cut, and gets ready for more steps.
	check()
}

// powerRig is a server whose data directory lies on a loopDisk.
type powerRig struct {
	*testServer
	disk *loopDisk
	// once does not try again.
	once *ramet.Client
}

var powerFlags = []string{"--pool", "0", "--save-interval", "1s"}

func newPowerRig(t *testing.T) *powerRig {
	r := &powerRig{disk: newLoopDisk(t)}
	r.testServer = &testServer{t: t, dataDir: r.disk.dir + "/data", log: new(syncBuffer)}
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the last server's log:\n%s", r.log)
		}
		r.killAll()
	})
	r.startProcess(powerFlags...)
	r.once = ramet.NewClient(ramet.Config{URL: r.url, APIKey: adminKey, RetryFor: -1})
	t.Cleanup(r.once.Close)
	// A small image keeps the backups short.
	r.script(t.TempDir(), `cp /bin/busybox .; printf 'FROM scratch\nCOPY busybox /bin/\nRUN ["/bin/busybox", "--install", "-s", "/bin"]\n' >Dockerfile; ramet template build small .`)
	return r
}

// killAll ends the server, and all that it has started.
func (r *powerRig) killAll() {
	if r.stop != nil {
		r.kill()
	}
	eventually(r.t, "no process of the server's is left", func() bool {
		left := processesOf(r.dataDir, "")
		for _, dir := range left {
			_ = syscall.Kill(pidOf(dir), syscall.SIGKILL) // It may have just ended.
		}
		return len(left) == 0
	})
	for _, root := range cgroupsOf(r.dataDir) {
		eventually(r.t, "its cgroups are removed", func() bool { return exec.Command("find", root, "-depth", "-type", "d", "-delete").Run() == nil })
	}
}

var bootInMark = regexp.MustCompile(`"boot":"[^"]{4}`)

// reboot also makes the data directory's mark one of an earlier boot, since this host keeps its id.
func (r *powerRig) reboot() {
	r.disk.unmount()
	r.disk.mount()
	mark, err := os.OpenFile(r.dataDir+"/directory.json", os.O_WRONLY|os.O_SYNC, 0)
	must(r.t, err)
	must(r.t, errorOf(mark.Write(bootInMark.ReplaceAll(readFile(r.t, mark.Name()), []byte(`"boot":"past`)))))
	must(r.t, mark.Close())
	r.log = new(syncBuffer)
	r.startProcess(powerFlags...)
}

// cutDuring runs all loads, and cuts the power a while after one of them has had some steps acknowledged.
func (r *powerRig) cutDuring(loads map[string]powerLoad, trigger string, steps int, delay time.Duration) (acknowledged map[string]int) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*patience)
	defer cancel()
	var mu sync.Mutex
	var working sync.WaitGroup
	acknowledged = make(map[string]int)
	due, failures := make(chan struct{}), make(chan error, len(loads))
	for name, load := range loads {
		working.Go(func() {
			for done := 1; ; done++ {
				if err := load.step(ctx); err != nil {
					failures <- fmt.Errorf("%s: %w", name, err)
					return
				}
				if name == trigger && done == steps {
					close(due)
				}
				mu.Lock()
				acknowledged[name]++
				mu.Unlock()
			}
		})
	}
	var failure error
	select {
	case <-due:
		time.Sleep(delay)
		failure = r.disk.cut()
	case failure = <-failures:
	}
	r.killAll()
	cancel()
	working.Wait()
	must(r.t, failure)
	return acknowledged
}

// loadsFor chooses the loads that run until a cut. The syncs of one load can hide a sync that another lacks,
// so every other cut has its trigger alone. The uploads of tars would hide the most, since each syncs the
// whole file system, and backups take as much CPU as all the others. So those two run only now and then.
func loadsFor(cut int, trigger string, all map[string]powerLoad, random *rand.Rand) map[string]powerLoad {
	if isAlone := cut/len(all)%2 == 0; isAlone {
		return map[string]powerLoad{trigger: all[trigger]}
	}
	running := maps.Clone(all)
	for _, rare := range []string{"volume tar", "backup"} {
		if rare != trigger && random.IntN(4) > 0 {
			delete(running, rare)
		}
	}
	return running
}

// TestPowerCuts cuts at seeded moments: half of them straight after an answer, where a missing sync shows, and the rest in the middle of the next operations.
func TestPowerCuts(t *testing.T) {
	cuts, err := strconv.Atoi(cmp.Or(os.Getenv("RAMET_TEST_CUTS"), "200"))
	must(t, err)
	r := newPowerRig(t)
	random := rand.New(rand.NewPCG(seed(), 0))
	loads := map[string]powerLoad{
		"pause":           newPauseLoad(r),
		"snapshot":        newSnapshotLoad(r),
		"volume API":      newVolumeLoad(r),
		"volume tar":      newTarLoad(r),
		"volume fsync":    newFsyncLoad(r),
		"artifact":        newArtifactLoad(r),
		"backup":          newBackupLoad(r),
		"background save": newSaveLoad(r),
	}
	triggers := slices.Sorted(maps.Keys(loads))
	total := make(map[string]int)
	for _, load := range loads {
		load.check()
	}
	for cut := range cuts {
		trigger := triggers[cut%len(triggers)]
		// The first pause after a start syncs the whole file system, so only a later one can show a missing sync.
		steps := 2 + random.IntN(2)
		if trigger == "backup" || trigger == "background save" {
			steps = 1
		}
		delay := time.Duration(random.IntN(2)*random.IntN(300_000)) * time.Microsecond
		running := loadsFor(cut, trigger, loads, random)
		t.Logf("cut %d: %v after step %d of %s, with %d loads", cut+1, delay, steps, trigger, len(running))
		for name, count := range r.cutDuring(running, trigger, steps, delay) {
			total[name] += count
		}
		r.reboot()
		equal(t, r.setAside(), map[string][]string{})
		for _, load := range loads {
			load.check()
		}
	}
	t.Log("acknowledged:", total)
}

// Under load, the syncs of others would make these records last too.
func TestPowerCutOnAQuietServer(t *testing.T) {
	r := newPowerRig(t)
	ctx := bounded(t)
	powerCut := func() {
		must(t, r.disk.cut())
		r.killAll()
		r.reboot()
	}
	sandbox := r.create(ramet.CreateOptions{})
	must(t, errorOf(sandbox.Pause(ctx, ramet.PauseOptions{})))
	must(t, errorOf(sandbox.SetNetwork(ctx, ramet.Network{Allow: []string{"ok.test"}})))
	powerCut()
	described, err := r.Get(ctx, sandbox.ID)
	must(t, err)
	equal(t, described.Network.Allow, []string{"ok.test"})

	r.outputOf(sandbox, "echo work >/file")
	powerCut()
	refused(t, errorOf(shellIn(ctx, sandbox, "true")), ramet.StateLost, "lost its latest work")
}

// An upload that is never acknowledged must not cost the file that it replaces. The sync of another write
// makes the new name last, so the new data must be on the disk by then.
func TestPowerCutDuringAnUploadThatReplacesAFile(t *testing.T) {
	r := newPowerRig(t)
	ctx := bounded(t)
	r.volume("v", 8)
	files := r.once.VolumeFiles("v")
	must(t, errorOf(files.Write(ctx, "dir/file", []byte(contentFor(1)))))

	packed, err := io.ReadAll(tarWith("file", contentFor(2)))
	must(t, err)
	const endMarkBytes = 1024
	rest, endUpload := io.Pipe()
	unfinished := io.MultiReader(bytes.NewReader(packed[:len(packed)-endMarkBytes]), rest)
	uploaded := make(chan error, 1)
	go func() { uploaded <- errorOf(files.UploadTar(ctx, "dir", unfinished)) }()
	eventually(t, "the file is replaced", func() bool { return read(t, files, "dir/file") == contentFor(2) })
	must(t, errorOf(files.Write(ctx, "other", []byte("synced"))))

	must(t, r.disk.cut())
	r.killAll()
	must(t, endUpload.Close())
	equal(t, <-uploaded != nil, true)
	r.reboot()
	r.checkWithin("the replaced file", r.numberOf("the replaced file", read(t, files, "dir/file")), progress{asked: 2, acknowledged: 1})
}
