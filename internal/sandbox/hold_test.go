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
		r.startTTL(start)
		first, isDefault := r.Deadline, rapid.Bool().Draw(t, "default")
		if isDefault {
			r.allowHold()
		}
		for _, seconds := range rapid.SliceOf(rapid.Int64Range(0, 3e5)).Draw(t, "uses") {
			usedAt, before := start.Add(time.Duration(seconds)*time.Second), r.Deadline
			r.Deadline = r.heldDeadline(usedAt)
			switch {
			case r.Deadline.Before(before), r.Deadline.After(first.Add(MaxHold)), !isDefault && !r.Deadline.Equal(first):
				t.Fatalf("a use at %v has moved the deadline from %v to %v", usedAt, before, r.Deadline)
			case isDefault && usedAt.Before(first.Add(MaxHold)) && !r.Deadline.After(usedAt):
				t.Fatalf("a use at %v is cut at %v", usedAt, r.Deadline)
			}
		}
	})
}

func TestHeavyWriterIsSavedLessOften(t *testing.T) {
	a := autosaver{interval: time.Minute}
	for stored, want := range map[int64]time.Duration{0: 45 * time.Second, 512 << 20: 45 * time.Second, 2 << 30: 3 * time.Minute, 1 << 40: 450 * time.Second} {
		if got := a.wait(stored); got != want {
			t.Errorf("after %d bytes it waits %v, and should %v", stored, got, want)
		}
	}
}
