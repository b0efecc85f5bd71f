//go:build fleet

package test

import (
	"context"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	ramet "ramet/sdk/go"
)

func TestFleetOfRegionsUnderFaults(t *testing.T) {
	w := startWorld(t, 5)
	key, err := w.CreateKey(bounded(t), ramet.KeyOptions{})
	must(t, err)
	for _, r := range w.regions {
		must(t, errorOf(r.WithKey(key.Secret).List(bounded(t), ramet.Running)))
	}
	load, stop := context.WithCancel(context.Background())
	var callers sync.WaitGroup
	defer callers.Wait()
	defer stop()
	var made, slowest atomic.Int64
	for _, city := range cities {
		client := w.from(key.Secret, at(city.latitude+1, city.longitude)...)
		callers.Go(func() {
			for load.Err() == nil {
				began := time.Now()
				sandbox, err := client.Create(context.Background(), ramet.CreateOptions{TTL: time.Hour})
				if err != nil {
					t.Errorf("a create near %s: %v", city.name, err)
					return
				}
				made.Add(1)
				slowest.Store(max(slowest.Load(), int64(time.Since(began))))
				callers.Go(func() { // Its own region may be down for a while.
					own := w.Sandbox(sandbox.ID)
					if result, err := own.Run(bounded(t), "echo once >>ran; cat ran"); err != nil || result.Stdout != "once\n" {
						t.Errorf("a command in %s: %q, %v", w.regionOf(sandbox), result.Stdout, err)
					} else if err := own.Delete(bounded(t)); err != nil {
						t.Error(err)
					}
				})
				time.Sleep(200 * time.Millisecond)
			}
		})
	}
	faults := map[string]func(*regionServer){
		"dies": func(r *regionServer) {
			r.kill()
			time.Sleep(5 * time.Second)
			r.startProcess(r.flags...)
		},
		"hangs": func(r *regionServer) {
			must(t, r.process.Process.Signal(syscall.SIGSTOP))
			time.Sleep(8 * time.Second)
			must(t, r.process.Process.Signal(syscall.SIGCONT))
		},
		"flaps": func(r *regionServer) {
			for i := range 30 {
				r.link.down.Store(i%2 == 0)
				time.Sleep(time.Duration(50+37*i%400) * time.Millisecond)
			}
		},
		"loses its answers": func(r *regionServer) {
			r.link.lose.Store(new("POST /api/v1/sandboxes "))
			time.Sleep(3 * time.Second)
			r.link.lose.Store(nil)
		},
	}
	for name, fault := range faults {
		for _, r := range []*regionServer{w.regions[0], w.regions[1+(int(seed())+len(name))%4]} {
			before := made.Load()
			fault(r)
			w.awaitHealthy(5)
			t.Logf("%s %s: %d creates, and the slowest so far took %v", r.name, name, made.Load()-before, time.Duration(slowest.Load()))
			if made.Load() == before {
				t.Error("nothing was created meanwhile")
			}
		}
	}
	stop()
	callers.Wait()
	eventually(t, "nothing is left behind", func() bool {
		left, err := w.List(bounded(t), ramet.Running)
		return err == nil && len(left) == 0
	})
}

func TestFleetOfRegionsServesE2B(t *testing.T) {
	w := startWorld(t, 2)
	w.drive(nil, "node $DATA/clients/edge.cjs")
}
