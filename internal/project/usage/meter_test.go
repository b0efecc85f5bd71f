package usage

import (
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"ramet/internal/sandbox"
)

type books struct {
	Store
	failing bool
	days    map[string]Amounts
	marks   map[string]Mark
}

func (b *books) AddUsage(_ context.Context, entries []Entry, marks []Mark) error {
	if b.failing {
		return errors.New("the disk is full")
	}
	for _, e := range entries {
		add(b.days, e.Day, e.Amounts, 1)
	}
	for _, mark := range marks {
		if b.marks[mark.MachineID] = mark; mark.At.IsZero() {
			delete(b.marks, mark.MachineID)
		}
	}
	return nil
}

func (b *books) UsageMarks(context.Context) ([]Mark, error) {
	return slices.Collect(maps.Values(b.marks)), nil
}

func TestEachSecondCountsOnceOnItsOwnDay(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		ctx, stored := context.Background(), &books{days: make(map[string]Amounts), marks: make(map[string]Mark)}
		meter, _ := Open(ctx, stored, Rates{})
		start := time.Date(2026, 3, 1, 22, 0, 0, 0, time.UTC)
		now := sandbox.Reading{MachineID: "m", SandboxID: "s", At: start, CPUTime: time.Hour, Resources: sandbox.Resources{CPUs: 4}}
		meter.Read(now)
		_ = meter.Flush(ctx)
		for _, step := range rapid.SliceOf(rapid.SampledFrom([]string{"run", "flush", "fail", "crash"})).Draw(t, "steps") {
			switch stored.failing = step == "fail"; step {
			case "run":
				passed := time.Duration(rapid.IntRange(0, 3000).Draw(t, "minutes")) * time.Minute
				now.At, now.CPUTime = now.At.Add(passed), now.CPUTime+passed/2
				meter.Read(now)
			case "crash":
				meter, _ = Open(ctx, stored, Rates{})
			default:
				_ = meter.Flush(ctx)
			}
		}
		now.Last, stored.failing = true, false
		meter.Read(now)
		_ = meter.Flush(ctx)
		for day := start.Truncate(24 * time.Hour); day.Before(now.At); day = day.AddDate(0, 0, 1) {
			want, got := float64(min(now.At.Unix(), day.Unix()+86400)-max(start.Unix(), day.Unix())), stored.days[Day(day)]
			if !(math.Abs(got.RunningSeconds-want)+math.Abs(2*got.CPUSeconds-want)+math.Abs(got.ReservedCPUSeconds/4-want) < 1e-3) {
				t.Fatalf("%s has %+v, and should have %v seconds", Day(day), got, want)
			}
		}
		if len(stored.marks) > 0 {
			t.Fatal("a mark is left")
		}
	})
}

func TestCost(t *testing.T) {
	const month = 730 * 3600
	used := Amounts{CPUSeconds: 3600, ReservedCPUSeconds: 7200, MemoryGiBSeconds: 1800, DiskGiBSeconds: month, ArchiveGiBSeconds: 2 * month, SentBytes: gib, ReceivedBytes: 3 * gib}
	if cost := (Rates{"USD", 1, 10, 200, 1e3, 1e4, 1e5, 1e6}).Cost(used); *cost != 3121121 || (Rates{Currency: "USD"}).Cost(used) != nil {
		t.Fatal(*cost)
	}
}
