package usage

import (
	"context"
	"maps"
	"slices"
)

// accountsPerWrite keeps each write short, so that a create never waits long for its own.
const accountsPerWrite = 25

// Flush stores what has been counted. What it cannot store is kept for the next flush.
func (m *Meter) Flush(ctx context.Context) error {
	m.flushing.Lock()
	defer m.flushing.Unlock()
	return m.flushLocked(ctx)
}

// flushLocked needs m.flushing.
func (m *Meter) flushLocked(ctx context.Context) error {
	left := m.takeUnstored()
	for len(left) > 0 {
		count := min(len(left), accountsPerWrite)
		if err := m.write(ctx, left[:count]); err != nil {
			m.putBack(left)
			return err
		}
		left = left[count:]
	}
	return nil
}

func (m *Meter) takeUnstored() []*account {
	m.mu.Lock()
	defer m.mu.Unlock()
	accounts := slices.Collect(maps.Values(m.unstored))
	clear(m.unstored)
	return accounts
}

func (m *Meter) write(ctx context.Context, accounts []*account) error {
	var entries []Entry
	var marks []Mark
	for _, a := range accounts {
		for day, amounts := range a.days {
			entries = append(entries, Entry{Day: day, Subject: a.Subject, Amounts: amounts})
		}
		marks = slices.AppendSeq(marks, maps.Values(a.marks))
	}
	return m.store.AddUsage(context.WithoutCancel(ctx), entries, marks)
}

// putBack merges accounts with what has been counted since they were taken. The newer marks win.
func (m *Meter) putBack(accounts []*account) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, old := range accounts {
		current := m.accountLocked(old.Subject)
		for day, amounts := range old.days {
			add(current.days, day, amounts, 1)
		}
		maps.Copy(old.marks, current.marks)
		current.marks = old.marks
	}
}
