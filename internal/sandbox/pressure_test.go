package sandbox

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyAMachineThatGoesOnWritingOverruns(t *testing.T) {
	var o overrun
	for _, step := range []struct {
		what             string
		live, next, free int64
		tooMuch          bool
	}{
		{"the first look", 100, -1, 900, false},
		{"a write while there was room for a moment", 200, -1, 800, false},
		{"a write into room that was just freed", 300, -1, 800, false},
		{"another's write", 300, -1, 700, false},
		{"a save, which has copied layers", 400, 0, 600, false},
		{"a second write", 400, 10, 590, false},
		{"a third", 400, 20, 580, true},
	} {
		files := Usage{"live": step.live << 20}
		if step.next >= 0 {
			files["next"] = step.next << 20
		}
		o = o.with(files, step.free<<20)
		if o.isTooMuch() != step.tooMuch {
			t.Fatalf("%s: %+v", step.what, o)
		}
	}
}

func TestSandboxThatIsSetAsideIsNotKeptForGood(t *testing.T) {
	at := func(minutes int) time.Time { return time.Unix(1e9, 0).Add(time.Duration(minutes) * time.Minute) }
	for what, c := range map[string]struct {
		Record
		want time.Time
	}{
		"a caller's deadline":  {Record{Deadline: at(2)}, at(2)},
		"the default deadline": {Record{Deadline: at(2), HoldUntil: at(2).Add(MaxHold)}, at(60)},
		"a shorter retention":  {Record{Deadline: at(9), Idle: Idle{DeletePausedAfter: time.Minute}}, at(1)},
		"no deadline":          {Record{}, time.Time{}},
		"persistent":           {Record{Deadline: at(2), Persistent: true}, time.Time{}},
		"paused before":        {Record{Deadline: at(2), WasPaused: true}, time.Time{}},
	} {
		c.State, c.Cause, c.PausedAt = Paused, MemoryPressure, at(0)
		if got := c.PurgeAt(); !got.Equal(c.want) {
			t.Errorf("%s: %v", what, got)
		}
	}
}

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
