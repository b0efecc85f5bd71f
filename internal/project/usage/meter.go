package usage

import (
	"cmp"
	"context"
	"maps"
	"sync"
	"time"

	"ramet/internal/sandbox"
)

// Meter implements sandbox.Meter. It counts in memory, and Flush stores the counts.
type Meter struct {
	Rates Rates
	store Store

	// flushing is held throughout a flush or a refresh. It is taken before mu.
	flushing sync.Mutex
	// freshUntil keeps refreshes to a tenth of the time.
	freshUntil time.Time

	mu sync.Mutex
	// readings has the last reading of each machine.
	readings map[string]sandbox.Reading
	// inherited has an earlier server's mark of each machine, until that machine has been read.
	inherited map[string]Mark
	// unstored is keyed by the subject's id.
	unstored map[string]*account
	// totals has each project's usage since this server started.
	totals map[string]Amounts
}

// account is the usage of one subject that has yet to be stored. Its amounts and
// marks are written in one transaction, so that after a crash nothing is counted twice.
type account struct {
	Subject
	days  map[string]Amounts
	marks map[string]Mark
}

// Open goes on from the marks that an earlier server has stored.
func Open(ctx context.Context, store Store, rates Rates) (*Meter, error) {
	marks, err := store.UsageMarks(ctx)
	if err != nil {
		return nil, err
	}
	m := &Meter{
		Rates:     rates,
		store:     store,
		readings:  make(map[string]sandbox.Reading),
		inherited: make(map[string]Mark),
		unstored:  make(map[string]*account),
		totals:    make(map[string]Amounts),
	}
	for _, mark := range marks {
		m.inherited[mark.MachineID] = mark
	}
	return m, nil
}

// accountLocked returns a subject's account, to which it adds what the caller knows of the subject.
func (m *Meter) accountLocked(subject Subject) *account {
	a := m.unstored[subject.ID]
	if a == nil {
		a = &account{Subject: subject, days: make(map[string]Amounts), marks: make(map[string]Mark)}
		m.unstored[subject.ID] = a
	}
	a.Project = cmp.Or(subject.Project, a.Project)
	a.Name = cmp.Or(subject.Name, a.Name)
	return a
}

func add(sums map[string]Amounts, key string, more Amounts, times float64) {
	sum := sums[key]
	sum.Add(more, times)
	sums[key] = sum
}

// accrueLocked counts a steady use over a period, and gives each day its part.
func (m *Meter) accrueLocked(subject Subject, from, to time.Time, perSecond Amounts) {
	const day = 24 * time.Hour
	for from.Before(to) {
		end := from.UTC().Truncate(day).Add(day)
		if end.After(to) {
			end = to
		}
		seconds := end.Sub(from).Seconds()
		add(m.accountLocked(subject).days, Day(from), perSecond, seconds)
		add(m.totals, subject.Project, perSecond, seconds)
		from = end
	}
}

// Read implements sandbox.Meter.
func (m *Meter) Read(now sandbox.Reading) {
	m.mu.Lock()
	defer m.mu.Unlock()
	before := m.takePreviousLocked(now)
	now.CPUTime = max(now.CPUTime, before.CPUTime) // A machine that has died reads as zero.
	m.accrueLocked(subjectOf(before), before.At, now.At, usePerSecond(before, now))

	mark := Mark{MachineID: now.MachineID, CPUTime: now.CPUTime}
	if !now.Last {
		mark.At = now.At
		m.readings[now.MachineID] = now
	}
	if before.SandboxID != now.SandboxID {
		// The machine was promoted to another sandbox, and only one account may have its mark.
		delete(m.accountLocked(subjectOf(before)).marks, now.MachineID)
	}
	m.accountLocked(subjectOf(now)).marks[now.MachineID] = mark
}

// takePreviousLocked removes and returns the reading up to which a machine has been counted. For a new machine that is now.
func (m *Meter) takePreviousLocked(now sandbox.Reading) sandbox.Reading {
	previous, wasRead := m.readings[now.MachineID]
	mark, isInherited := m.inherited[now.MachineID]
	delete(m.readings, now.MachineID)
	delete(m.inherited, now.MachineID)
	if isInherited {
		previous = now
		previous.At = mark.At
		previous.CPUTime = mark.CPUTime
		return previous
	}
	if wasRead {
		return previous
	}
	return now
}

func subjectOf(reading sandbox.Reading) Subject {
	return Subject{Project: reading.Project, ID: reading.SandboxID}
}

func usePerSecond(before, now sandbox.Reading) Amounts {
	return Amounts{
		RunningSeconds:     1,
		CPUSeconds:         (now.CPUTime - before.CPUTime).Seconds() / now.At.Sub(before.At).Seconds(),
		ReservedCPUSeconds: float64(before.CPUs),
		MemoryGiBSeconds:   float64(before.MemoryMiB) / 1024,
		DiskGiBSeconds:     float64(before.DiskBytes+now.DiskBytes) / 2 / gib,
	}
}

// CountTraffic adds to a sandbox's traffic of today.
func (m *Meter) CountTraffic(sandboxID string, sent, received int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	a := m.accountLocked(Subject{ID: sandboxID})
	add(a.days, Day(time.Now()), Amounts{SentBytes: sent, ReceivedBytes: received}, 1)
}

// Totals returns each project's usage since this server started, without its traffic.
func (m *Meter) Totals() map[string]Amounts {
	m.mu.Lock()
	defer m.mu.Unlock()
	return maps.Clone(m.totals)
}
