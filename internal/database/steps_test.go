package database

import (
	"fmt"
	"testing"
	"time"

	"ramet/internal/sandbox"
)

func stepsSayWhyTheyAreNotStored(t *testing.T, open func() *DB) {
	s, ctx := open(), t.Context()
	check(t, s.Sandboxes.InsertSandboxes(ctx, sandbox.Record{ID: "a", Project: "p", State: sandbox.Running, History: sandbox.Retention{Steps: 9}}))
	for _, step := range []sandbox.Step{{Snapshot: "stored"}, {Snapshot: "too large"}, {Snapshot: "cut off"}, {Failure: sandbox.StepSaveFailed}, {Snapshot: "older build's"}} {
		step.SandboxID = "a"
		check(t, s.Sandboxes.AppendStep(ctx, &step, 9))
	}
	check(t, s.Sandboxes.SettleStep(ctx, sandbox.Step{SandboxID: "a", Number: 0, Snapshot: "stored", Bytes: 7, Replaced: 3}))
	check(t, s.Sandboxes.SettleStep(ctx, sandbox.Step{SandboxID: "a", Number: 1, Failure: sandbox.StepFoundNoSpace, FailureDetail: "full"}))
	check(t, s.quick.exec(ctx, `UPDATE steps SET snapshot = '', bytes = 0 WHERE number = 4`, nil))
	steps, err := s.Sandboxes.Steps(ctx, "a", 0, 9)
	same(t, []bool{steps[0].Settled, steps[2].Settled}, err, []bool{true, false})

	check(t, s.Sandboxes.AbandonUnsettledSteps(ctx))
	steps, err = s.Sandboxes.Steps(ctx, "a", 0, 9)
	var got []string
	for _, step := range steps {
		got = append(got, fmt.Sprintf("%s,%s,%s,%d,%d", step.Snapshot, step.Failure, step.FailureDetail, step.Bytes, step.Replaced))
	}
	same(t, got, err, []string{"stored,,,7,3", ",no_space,full,0,0", ",server_stopped,,0,0", ",save_failed,,0,0", ",unknown,,0,0"})
}

func dropsAreRecordedInRuns(t *testing.T, open func() *DB) {
	s, ctx, began := open(), t.Context(), time.Now().Truncate(time.Microsecond)
	r := sandbox.Record{ID: "a", Project: "p", State: sandbox.Running, History: sandbox.Retention{Steps: 3}}
	check(t, s.Sandboxes.InsertSandboxes(ctx, r))
	appendSteps := func(count int) (last int) {
		step := sandbox.Step{SandboxID: "a"}
		for range count {
			check(t, s.Sandboxes.AppendStep(ctx, &step, r.History.Steps))
		}
		return step.Number
	}
	appendSteps(6)
	check(t, s.Sandboxes.DropSteps(ctx, "a", 1, sandbox.MiBLimit)) // They are gone already.
	check(t, s.Sandboxes.DropSteps(ctx, "a", 4, sandbox.MiBLimit))
	appendSteps(3)
	drops, err := s.Sandboxes.Drops(ctx, "a")
	var got []string
	for _, drop := range drops {
		got = append(got, fmt.Sprint(drop.First, drop.Last, " ", drop.Limit))
	}
	same(t, got, err, []string{"0 2 max_steps", "3 4 max_mib", "5 5 max_steps"})
	if first := drops[0]; first.FirstAt.Before(began) || !first.LastAt.After(first.FirstAt) || drops[1].FirstAt.Before(first.LastAt) {
		t.Fatalf("%+v", drops)
	}

	last := 0
	for range maxDropRuns { // The limits take turns.
		last = appendSteps(2)
		check(t, s.Sandboxes.DropSteps(ctx, "a", last-2, sandbox.MiBLimit))
	}
	drops, err = s.Sandboxes.Drops(ctx, "a")
	same(t, []int{len(drops), drops[len(drops)-1].Last}, err, []int{maxDropRuns, last - 2})

	r.State = sandbox.Ended
	check(t, s.Sandboxes.UpdateSandbox(ctx, &r))
	drops, err = s.Sandboxes.Drops(ctx, "a")
	same(t, len(drops), err, 0)
}
