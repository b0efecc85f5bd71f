//go:build soak

package test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"ramet/internal/app/server"
	meter "ramet/internal/sys/host"
	ramet "ramet/sdk/go"
)

const (
	soakClients    = 32
	soakOperations = 20_000
	soakKills      = 200
)

// footprint is what a server holds of its host.
type footprint struct{ cgroups, mounts, descriptors, processes, memoryMiB, diskMiB int }

func (s *testServer) footprint() (f footprint) {
	all := append(processesOf(s.dataDir, ""), "/proc/"+itoa(s.process.Process.Pid))
	for _, dir := range all {
		// SQLite opens its connections as it needs them.
		f.descriptors += len(slices.DeleteFunc(openDescriptors(itoa(pidOf(dir))), func(name string) bool { return strings.Contains(name, "ramet.db") }))
		f.memoryMiB += int(meter.KibibytesIn(dir+"/smaps_rollup", "Pss_Anon")+meter.KibibytesIn(dir+"/smaps_rollup", "Pss_Shmem")) >> 10
	}
	f.processes, f.memoryMiB, f.mounts = len(all), f.memoryMiB>>10, len(mountsUnder(s.dataDir))
	f.cgroups, _ = strconv.Atoi(s.script("/", "find /sys/fs/cgroup -type d -path '*/"+server.CgroupName(s.dataDir)+"*' 2>/dev/null | wc -l"))
	// The database keeps the records of ended sandboxes, the events and the audit log, each for its time.
	f.diskMiB, _ = strconv.Atoi(s.script(s.dataDir, "du -sm --exclude 'ramet.db*' . 2>/dev/null | cut -f1"))
	return f
}

// isBackAt allows for the heaps of the programs, which shrink slowly.
func (f footprint) isBackAt(first footprint) bool {
	return f.cgroups == first.cgroups && f.mounts == first.mounts && f.descriptors <= first.descriptors && f.processes <= first.processes &&
		f.memoryMiB <= first.memoryMiB+32 && f.diskMiB <= first.diskMiB
}

func (s *testServer) settledFootprint() (f footprint) {
	for last := (footprint{}); f.cgroups == 0 || f.descriptors != last.descriptors; time.Sleep(3 * time.Second) {
		last, f = f, s.footprint()
	}
	return f
}

func TestSoak(t *testing.T) {
	flags := []string{"--pool", "4", "--memory-mib", "12288", "--queue-timeout", "5m"}
	s := startServerProcess(t, flags...)
	must(t, cycle(bounded(t), s.Client))
	s.Close()
	first := s.settledFootprint()
	limit, err := time.ParseDuration(cmp.Or(os.Getenv("SOAK_LIMIT"), "1h"))
	must(t, err)
	ctx, fail := context.WithCancelCause(context.Background())
	defer fail(nil)
	defer time.AfterFunc(limit, func() { fail(fmt.Errorf("it was not done in %v", limit)) }).Stop()

	var done atomic.Int64
	var clients sync.WaitGroup
	users := make([]*soakUser, soakClients)
	for i := range users {
		users[i] = &soakUser{ctx: ctx, client: ramet.NewClient(ramet.Config{URL: s.url, APIKey: adminKey, RetryFor: limit}), name: "user" + itoa(i),
			random: rand.New(rand.NewPCG(seed(), uint64(i))), counts: make(map[string]int)}
		must(t, users[i].begin())
	}
	for _, u := range users {
		clients.Go(func() {
			defer u.client.Close()
			for ctx.Err() == nil && done.Add(1) <= soakOperations {
				if err := u.step(); err != nil {
					fail(fmt.Errorf("%s: %w\nits last steps: %v", u.name, err, u.trail[max(0, len(u.trail)-20):]))
				}
			}
			if err := u.end(); err != nil {
				fail(fmt.Errorf("%s, at the end: %w", u.name, err))
			}
		})
	}
	// The last server lives through a tenth of the operations, so that what it leaks shows.
	random, kills := rand.New(rand.NewPCG(seed(), soakClients)), 0
	for began := time.Now(); kills < soakKills && ctx.Err() == nil; kills++ {
		const gap = soakOperations * 9 / 10 / soakKills
		for due := int64(kills*gap + random.IntN(gap)); done.Load() < due && ctx.Err() == nil; {
			time.Sleep(time.Millisecond)
		}
		s.kill()
		s.startProcess(flags...)
		if kills%20 == 0 {
			t.Logf("%v: %d operations, %d kills", time.Since(began).Round(time.Second), done.Load(), kills+1)
		}
	}
	clients.Wait()
	must(t, context.Cause(ctx))

	counts := make(map[string]int)
	for _, u := range users {
		for name, count := range u.counts {
			counts[name] += count
		}
	}
	for _, state := range []ramet.State{ramet.Running, ramet.Paused} { // No create or fork was carried out twice.
		left, err := s.List(bounded(t), state)
		equal(t, []any{len(left), err}, []any{0, nil})
	}
	var last footprint
	defer func() { t.Logf("%d kills, %v\nat first %+v\nat last  %+v", kills, counts, first, last) }()
	for deadline := time.Now().Add(5 * time.Minute); last.cgroups == 0 || !last.isBackAt(first); time.Sleep(time.Second) {
		s.Close()
		if last = s.footprint(); time.Now().After(deadline) {
			t.Fatal("the server holds more than at first")
		}
	}
	if strings.Contains(s.log.String(), "panic") {
		t.Error("the server has panicked")
	}
}

// again is for what the SDK does not repeat, since it cannot know that a repeat does no harm.
func again(ctx context.Context, try func() error) error {
	for ; ; time.Sleep(50 * time.Millisecond) {
		err := try()
		if _, lost := errors.AsType[*ramet.ConnectionError](err); (!lost && !ramet.Is(err, ramet.Unavailable)) || ctx.Err() != nil {
			return err
		}
	}
}
