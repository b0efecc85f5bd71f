package sandbox

import (
	"reflect"
	"testing"

	"ramet/internal/sys/errdefs"
)

// recordIn returns a record of each phase, by way of the table itself.
func recordIn(t *testing.T, phase Phase) Record {
	t.Helper()
	path := map[Phase][]Event{
		PhaseRunning:   {EventStart},
		PhasePaused:    {EventStart, EventPause},
		PhaseMigrating: {EventStart, EventMigrate},
		PhaseStateLost: {EventStart, EventLoseState},
		PhaseEnded:     {EventStart, EventEnd},
	}[phase]
	var record Record
	for _, event := range path {
		if err := record.Transition(event, reasonFor(event)); err != nil {
			t.Fatal(err)
		}
	}
	return record
}

func reasonFor(event Event) Reason {
	if event == EventMigrate {
		return Moved
	}
	return Requested
}

func TestEachEventLeadsWhereTheTableSaysOrChangesNothing(t *testing.T) {
	events := []Event{EventStart, EventPause, EventMigrate, EventLoseState, EventResume, EventAutoResume, EventReplace, EventEnd, EventDismiss}
	for from, allowed := range transitions {
		for _, event := range events {
			before := recordIn(t, from)
			if before.Phase() != from {
				t.Fatalf("a record of the phase %s reads back as %s", from, before.Phase())
			}
			record := before
			err := record.Transition(event, reasonFor(event))
			to, isAllowed := allowed[event]
			if isAllowed && (err != nil || record.Phase() != to) {
				t.Errorf("%s, %s: got %s and %v, want %s", from, event, record.Phase(), err, to)
			}
			if !isAllowed && (err == nil || !reflect.DeepEqual(record, before)) {
				t.Errorf("%s, %s: it was not refused, or has changed the record", from, event)
			}
		}
	}
}

func TestOnlyACallerAcceptsALoss(t *testing.T) {
	record := recordIn(t, PhaseStateLost)
	for _, event := range []Event{EventAutoResume, EventPause} {
		if err := record.Check(event); !errdefs.Is(err, errdefs.StateLost) {
			t.Errorf("%s: %v", event, err)
		}
	}
}
