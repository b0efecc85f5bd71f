package test

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"ramet/internal/app/server"
	ramet "ramet/sdk/go"
)

func (s *testServer) pooledMiB(t *testing.T) float64 {
	t.Helper()
	_, text := get(t, s.url+"/metrics", "Authorization", "Bearer "+adminKey)
	_, rest, _ := strings.Cut(text, "\nramet_pool_memory_bytes ")
	value, _, _ := strings.Cut(rest, "\n")
	size, err := strconv.ParseFloat(value, 64)
	must(t, err)
	return size / (1 << 20)
}

func TestPoolsShareOneMemoryBudget(t *testing.T) {
	// The last quarter has room for what overshoots: a template's snapshot, and a refill for each CPU.
	budget := byBackEnd(240.0, 800)
	runImageTests(t, func(o *server.Options) { o.PoolMemoryMiB, o.Limits.CPUs = int(budget), 2 }, map[string]func(imageTest){
		"two templates": func(t imageTest) {
			const asked = 200
			full := func() bool { return t.s.pooledMiB(t.T) >= budget*3/4 }
			for _, name := range []string{"first", "second"} {
				t.mustBuild(name, ramet.BuildOptions{Dockerfile: t.from() + "RUN echo " + name + " >/name", TemplateSettings: ramet.TemplateSettings{Pool: asked}})
				eventually(t.T, "the pools have their share", full)
			}
			time.Sleep(3 * time.Second) // For a pool that ignores the budget to pass it.
			between(t.T, "the pools' memory", t.s.pooledMiB(t.T), budget*3/4, budget)
			between(t.T, "the number of machines", int64(len(machinesOf(t.s.dataDir))), 3, asked/2)

			must(t.T, errorOf(t.s.SetPool(bounded(t.T), "first", 0)))
			eventually(t.T, "the second has what the first gave up", full)
			equal(t.T, t.of("second").run("cat /name"), "second")
			must(t.T, errorOf(t.s.SetPool(bounded(t.T), "second", 0)))
		},
	})
}

func TestOtherSizesFindMachinesReady(t *testing.T) {
	if onMicroVM {
		testAPopularSizeGetsAPoolAndSpares(t)
	} else {
		testAnySizeComesFromThePool(t)
	}
}

func testAPopularSizeGetsAPoolAndSpares(t *testing.T) {
	s := startServer(t, func(o *server.Options) { o.PoolSize = 4 })
	small := ramet.CreateOptions{CPUs: 1, MemoryMiB: 256}
	want := s.box(small).size()
	s.box(small)
	s.box(small)
	var ready []string
	const ofTheDefaultSize, running, added = 4 + 2, 3, 1 + 1
	eventually(t, "one of each is ready", func() bool {
		ready = slices.DeleteFunc(machinesOf(s.dataDir), func(id string) bool { return !s.hasStarted(id) })
		return len(ready) == ofTheDefaultSize+running+added
	})
	parent := s.box(small)
	for _, b := range []*box{parent, parent.fork(1)[0]} {
		if !slices.Contains(ready, b.sandbox.ID) {
			t.Errorf("%s was not among those that were ready", b.sandbox.ID)
		}
		equal(t, b.size(), want)
	}
}

// testAnySizeComesFromThePool checks that a resized sandbox shows nothing of the size in which it was booted.
func testAnySizeComesFromThePool(t *testing.T) {
	s := startServer(t, func(o *server.Options) { o.PoolSize = 4 })
	var ready []string
	const pooled, prestarted = 4, 2
	eventually(t, "the pools are full", func() bool {
		ready = slices.DeleteFunc(machinesOf(s.dataDir), func(id string) bool { return !s.hasStarted(id) })
		return len(ready) == pooled+prestarted
	})
	parent := s.box(ramet.CreateOptions{CPUs: 3, MemoryMiB: 256, DiskMiB: 100, MaxProcesses: 64})
	for _, b := range []*box{parent, parent.fork(1)[0]} {
		if !slices.Contains(ready, b.sandbox.ID) {
			t.Errorf("%s was not among those that were ready", b.sandbox.ID)
		}
		equal(t, b.run(`cd /sys/fs/cgroup; echo $(<commands/pids.max) $(<$(cut -d/ -f2- /proc/self/cgroup)/pids.max)`), "64 60")
		equal(t, b.size(), "3 256 100")
		equal(t, b.run(`cd /sys/devices/system/cpu; echo cpu[0-9]* $(<cpu2/topology/package_cpus_list) $(<../node/node0/cpulist)`), "cpu0 cpu1 cpu2 0-2 0-2")
		contains(t, b.run("grep /dev/shm /proc/mounts"), "size=131072k")
	}
}
