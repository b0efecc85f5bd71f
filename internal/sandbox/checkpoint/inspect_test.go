package checkpoint

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

func TestOneProjectLeavesASlotToTheOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slots := newFairSlots(4)
		taken := map[string]int{}
		for _, project := range []string{"a", "a", "a", "a", "a", "b", "b"} {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			if _, err := slots.take(ctx, project); err == nil {
				taken[project]++
			}
			cancel()
		}
		if taken["a"] != 3 || taken["b"] != 1 {
			t.Fatal(taken)
		}
	})
}
