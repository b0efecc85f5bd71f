package pool

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"ramet/internal/sandbox/tasks"
)

func TestPopularSizesAreKeptUntilALull(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sizes popularity[int]
		var kept atomic.Int64
		running := tasks.NewGroup()
		use := func(size, times int) {
			for range times {
				sizes.count(running, size, func(ctx context.Context) {
					kept.Add(1)
					<-ctx.Done()
					kept.Add(-1)
				})
			}
		}
		expect := func(want int64, when string) {
			t.Helper()
			synctest.Wait()
			if kept.Load() != want {
				t.Fatalf("%s, %d are kept and not %d", when, kept.Load(), want)
			}
		}
		use(0, 2)
		time.Sleep(5 * time.Minute)
		use(0, 2)
		expect(0, "after uses far apart")
		use(0, 5)
		expect(1, "after uses close together")
		for size := range 1000 {
			use(size, 3)
		}
		expect(4, "after many sizes")
		if len(sizes.bySize) > maxCounted {
			t.Errorf("%d sizes are counted", len(sizes.bySize))
		}
		time.Sleep(4 * time.Minute)
		use(0, 1)
		time.Sleep(4 * time.Minute)
		expect(1, "with one still in use")
		use(999, 3)
		expect(2, "once there is room again")
		running.Stop()
		running.Wait()
		expect(0, "after the server has stopped")
	})
}
