package template

import (
	"testing"
	"testing/synctest"
)

func TestAProjectsBuildsTakeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var slots buildSlots
		releases := make(chan func(), 2*maxRunningBuilds)
		remarks := make(chan Event, 2*maxRunningBuilds)
		begin := func(project string) {
			go func() {
				release, err := slots.acquire(t.Context(), project, func(event Event) { remarks <- event })
				if err == nil {
					releases <- release
				}
			}()
			synctest.Wait()
		}
		for range maxRunningBuilds + 2 {
			begin("a")
		}
		begin("b")
		if len(releases) != maxRunningBuilds+1 || len(remarks) != 2 {
			t.Fatalf("%d builds run, and %d say that they wait", len(releases), len(remarks))
		}
		release := <-releases
		release()
		synctest.Wait()
		if len(releases) != maxRunningBuilds+1 {
			t.Errorf("%d builds run after one has ended", len(releases))
		}
	})
}
