package sandbox

import (
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestUseMovesADeadlineOnlyForwardAndWithinItsHold(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		start := time.Unix(1e9, 0)
		r := Record{TTL: time.Duration(rapid.Int64Range(1, 1e5).Draw(t, "ttl")) * time.Second}
		r.StartTTL(start)
		first, isDefault := r.Deadline, rapid.Bool().Draw(t, "default")
		if isDefault {
			r.AllowHold()
		}
		for _, seconds := range rapid.SliceOf(rapid.Int64Range(0, 3e5)).Draw(t, "uses") {
			usedAt, before := start.Add(time.Duration(seconds)*time.Second), r.Deadline
			r.Deadline = r.HeldDeadline(usedAt)
			switch {
			case r.Deadline.Before(before), r.Deadline.After(first.Add(MaxHold)), !isDefault && !r.Deadline.Equal(first):
				t.Fatalf("a use at %v has moved the deadline from %v to %v", usedAt, before, r.Deadline)
			case isDefault && usedAt.Before(first.Add(MaxHold)) && !r.Deadline.After(usedAt):
				t.Fatalf("a use at %v is cut at %v", usedAt, r.Deadline)
			}
		}
	})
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
