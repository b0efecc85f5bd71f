package usage

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"ramet/internal/sandbox"
)

// Sources are what a Meter asks when it is to be up to date.
type Sources struct {
	// Running has each running sandbox read, and its traffic counted.
	Running func() error
	Stored  func(context.Context) ([]Holding, error)
}

// Meter implements sandbox.Meter. It counts in memory, and Flush stores that.
type Meter struct {
	Rates Rates
	store Store

	// flushing is held throughout a flush or a refresh.
	flushing sync.Mutex
	// freshUntil keeps refreshes to a tenth of the time.
	freshUntil time.Time

	mu       sync.Mutex
	readings map[string]sandbox.Reading // the last of each machine
	// inherited are an earlier server's marks, until their machines have been read.
	inherited map[string]Mark
	unstored  map[string]*account // by subject
	totals    map[string]Amounts  // by project, since this start
}

// account is what goes to the store together, so that after a crash nothing is counted twice.
type account struct {
	Subject
	days  map[string]Amounts
	marks map[string]Mark
}

// storageMark stands for all that is stored.
const storageMark = "storage"

// Open goes on from where an earlier server's counting was stored.
func Open(ctx context.Context, store Store, rates Rates) (*Meter, error) {
	m := &Meter{
		Rates: rates, store: store, readings: make(map[string]sandbox.Reading), inherited: make(map[string]Mark),
		unstored: make(map[string]*account), totals: make(map[string]Amounts),
	}
	marks, err := store.UsageMarks(ctx)
	for _, mark := range marks {
		m.inherited[mark.MachineID] = mark
	}
	return m, err
}

func (m *Meter) accountLocked(subject Subject) *account {
	if m.unstored[subject.ID] == nil {
		m.unstored[subject.ID] = &account{days: make(map[string]Amounts), marks: make(map[string]Mark)}
	}
	a := m.unstored[subject.ID]
	a.Subject = Subject{cmp.Or(subject.Project, a.Project), subject.ID, cmp.Or(subject.Name, a.Name)}
	return a
}

func add(to map[string]Amounts, key string, more Amounts, times float64) {
	sum := to[key]
	sum.Add(more, times)
	to[key] = sum
}

// accrueLocked gives each day its part of a time.
func (m *Meter) accrueLocked(subject Subject, from, to time.Time, perSecond Amounts) {
	for from.Before(to) {
		end := from.UTC().Truncate(24 * time.Hour).Add(24 * time.Hour)
		if end.After(to) {
			end = to
		}
		add(m.accountLocked(subject).days, Day(from), perSecond, end.Sub(from).Seconds())
		add(m.totals, subject.Project, perSecond, end.Sub(from).Seconds())
		from = end
	}
}

// Read implements sandbox.Meter.
func (m *Meter) Read(now sandbox.Reading) {
	m.mu.Lock()
	defer m.mu.Unlock()
	before, known := m.readings[now.MachineID]
	if mark, inherited := m.inherited[now.MachineID]; inherited {
		before, known = now, true
		before.At, before.CPUTime = mark.At, mark.CPUTime
		delete(m.inherited, now.MachineID)
	}
	if !known {
		before = now
	}
	now.CPUTime = max(now.CPUTime, before.CPUTime) // A machine that has died reads as zero.
	subject := Subject{Project: before.Project, ID: before.SandboxID}
	m.accrueLocked(subject, before.At, now.At, Amounts{
		RunningSeconds: 1, CPUSeconds: (now.CPUTime - before.CPUTime).Seconds() / now.At.Sub(before.At).Seconds(),
		ReservedCPUSeconds: float64(before.CPUs), MemoryGiBSeconds: float64(before.MemoryMiB) / 1024, DiskGiBSeconds: float64(before.DiskBytes+now.DiskBytes) / 2 / gib,
	})
	mark := Mark{now.MachineID, now.At, now.CPUTime}
	if m.readings[now.MachineID] = now; now.Last {
		delete(m.readings, now.MachineID)
		mark.At = time.Time{}
	}
	if before.SandboxID != now.SandboxID { // It was promoted. Only one account may have its mark.
		delete(m.accountLocked(subject).marks, now.MachineID)
	}
	m.accountLocked(Subject{Project: now.Project, ID: now.SandboxID}).marks[now.MachineID] = mark
}

// CountTraffic adds to a sandbox's.
func (m *Meter) CountTraffic(sandboxID string, sent, received int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	add(m.accountLocked(Subject{ID: sandboxID}).days, Day(time.Now()), Amounts{SentBytes: sent, ReceivedBytes: received}, 1)
}

// Totals returns each project's use since this start, without its traffic.
func (m *Meter) Totals() map[string]Amounts {
	m.mu.Lock()
	defer m.mu.Unlock()
	return maps.Clone(m.totals)
}

// Flush stores what has been counted. What it cannot store is kept for the next.
func (m *Meter) Flush(ctx context.Context) error {
	m.flushing.Lock()
	defer m.flushing.Unlock()
	return m.flushLocked(ctx)
}

func (m *Meter) flushLocked(ctx context.Context) error {
	m.mu.Lock()
	left := make([]*account, 0, len(m.unstored))
	for _, a := range m.unstored {
		left = append(left, a)
	}
	clear(m.unstored)
	m.mu.Unlock()
	for len(left) > 0 {
		some := left[:min(len(left), 25)] // so that a create never waits long for its own write
		var entries []Entry
		var marks []Mark
		for _, a := range some {
			for day, amounts := range a.days {
				entries = append(entries, Entry{day, a.Subject, amounts})
			}
			for _, mark := range a.marks {
				marks = append(marks, mark)
			}
		}
		if err := m.store.AddUsage(context.WithoutCancel(ctx), entries, marks); err != nil {
			m.putBack(left)
			return err
		}
		left = left[len(some):]
	}
	return nil
}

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

// Refresh counts up to now, and stores that. It must follow the adoption of an earlier server's machines.
func (m *Meter) Refresh(ctx context.Context, from Sources) error {
	m.flushing.Lock()
	defer m.flushing.Unlock()
	began := time.Now()
	if began.Before(m.freshUntil) {
		return m.flushLocked(ctx)
	}
	err := errors.Join(from.Running(), m.countStored(ctx, from), m.flushLocked(ctx))
	const negligible = 100 * time.Millisecond
	if took := time.Since(began); took > negligible {
		m.freshUntil = began.Add(10 * took)
	}
	return err
}

// countStored takes what is there now to have been there since the last count, or since it was made.
func (m *Meter) countStored(ctx context.Context, from Sources) error {
	holdings, err := from.Stored(ctx)
	if err != nil {
		return err
	}
	m.mu.Lock()
	now, last := time.Now(), m.inherited[storageMark].At
	marks := []Mark{{MachineID: storageMark, At: now}}
	for id := range m.inherited {
		if id != storageMark { // It was gone at the start.
			marks = append(marks, Mark{MachineID: id})
		}
	}
	m.mu.Unlock()
	// First, so that a crash leaves some time uncounted, and none counted twice.
	if err := m.store.AddUsage(context.WithoutCancel(ctx), nil, marks); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.inherited = map[string]Mark{storageMark: marks[0]}
	for _, h := range holdings {
		if h.Since.Before(last) {
			h.Since = last
		}
		if !last.IsZero() && h.DiskBytes+h.ArchiveBytes > 0 {
			m.accrueLocked(h.Subject, h.Since, now, Amounts{DiskGiBSeconds: float64(h.DiskBytes) / gib, ArchiveGiBSeconds: float64(h.ArchiveBytes) / gib})
		}
	}
	return nil
}

// Report returns a page of what has been stored.
func (m *Meter) Report(ctx context.Context, query Query) ([]Row, error) {
	if err := query.normalize(); err != nil {
		return nil, err
	}
	return m.store.Usage(ctx, query)
}
