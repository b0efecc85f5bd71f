package usage

import (
	"context"
	"errors"
	"time"
)

// Sources are what a Meter asks in order to be up to date.
type Sources struct {
	// Running has each running sandbox read, and its traffic counted.
	Running func() error
	Stored  func(context.Context) ([]Holding, error)
}

// storageMark stands in for a machine's id in the mark that says up to when stored data has been counted.
const storageMark = "storage"

// negligibleRefresh is the duration up to which a refresh may be repeated at once.
const negligibleRefresh = 100 * time.Millisecond

// Refresh counts up to now, and stores the counts. It must not be called before an earlier server's machines have been adopted.
func (m *Meter) Refresh(ctx context.Context, from Sources) error {
	m.flushing.Lock()
	defer m.flushing.Unlock()
	began := time.Now()
	if began.Before(m.freshUntil) {
		return m.flushLocked(ctx)
	}
	// Each step is of use even if another has failed.
	runningErr := from.Running()
	storedErr := m.countStored(ctx, from)
	flushErr := m.flushLocked(ctx)
	if took := time.Since(began); took > negligibleRefresh {
		m.freshUntil = began.Add(10 * took)
	}
	return errors.Join(runningErr, storedErr, flushErr)
}

// countStored assumes that what is stored now has been there since the last count, or since it was made.
func (m *Meter) countStored(ctx context.Context, from Sources) error {
	holdings, err := from.Stored(ctx)
	if err != nil {
		return err
	}
	lastCount, obsolete := m.inheritedMarks()
	mark := Mark{MachineID: storageMark, At: time.Now()}
	// The mark is stored first, so that a crash leaves some time uncounted, and none counted twice.
	if err := m.store.AddUsage(context.WithoutCancel(ctx), nil, append(obsolete, mark)); err != nil {
		return err
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	m.inherited = map[string]Mark{storageMark: mark}
	if lastCount.IsZero() {
		return nil
	}
	for _, h := range holdings {
		if h.DiskBytes+h.ArchiveBytes <= 0 {
			continue
		}
		since := h.Since
		if since.Before(lastCount) {
			since = lastCount
		}
		perSecond := Amounts{DiskGiBSeconds: float64(h.DiskBytes) / gib, ArchiveGiBSeconds: float64(h.ArchiveBytes) / gib}
		m.accrueLocked(h.Subject, since, mark.At, perSecond)
	}
	return nil
}

// inheritedMarks returns when stored data was last counted, and marks that remove those of the machines which were gone at the start.
func (m *Meter) inheritedMarks() (lastCount time.Time, obsolete []Mark) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for id := range m.inherited {
		if id != storageMark {
			obsolete = append(obsolete, Mark{MachineID: id})
		}
	}
	return m.inherited[storageMark].At, obsolete
}
