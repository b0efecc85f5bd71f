// Package usage adds up what each sandbox, snapshot, volume and artifact uses, by the day, and prices that.
package usage

import (
	"context"
	"time"

	"ramet/internal/sys/errdefs"
)

// Amounts are what is counted.
type Amounts struct {
	RunningSeconds float64 `json:"running_seconds"`
	// CPUSeconds were used, and ReservedCPUSeconds could have been.
	CPUSeconds         float64 `json:"cpu_seconds"`
	ReservedCPUSeconds float64 `json:"reserved_cpu_seconds"`
	// MemoryGiBSeconds go by a sandbox's size, and the next two by what is really stored.
	MemoryGiBSeconds  float64 `json:"memory_gib_seconds"`
	DiskGiBSeconds    float64 `json:"disk_gib_seconds"`
	ArchiveGiBSeconds float64 `json:"archive_gib_seconds"`
	SentBytes         int64   `json:"sent_bytes"`
	ReceivedBytes     int64   `json:"received_bytes"`
}

// Add adds some multiple of other. Bytes are always added once.
func (a *Amounts) Add(other Amounts, times float64) {
	a.RunningSeconds += other.RunningSeconds * times
	a.CPUSeconds += other.CPUSeconds * times
	a.ReservedCPUSeconds += other.ReservedCPUSeconds * times
	a.MemoryGiBSeconds += other.MemoryGiBSeconds * times
	a.DiskGiBSeconds += other.DiskGiBSeconds * times
	a.ArchiveGiBSeconds += other.ArchiveGiBSeconds * times
	a.SentBytes += other.SentBytes
	a.ReceivedBytes += other.ReceivedBytes
}

const gib = 1 << 30

// Rates are the operator's prices. A month has 730 hours.
type Rates struct {
	Currency                                string
	CPUHour, ReservedCPUHour, MemoryGiBHour float64
	DiskGiBMonth, ArchiveGiBMonth           float64
	SentGiB, ReceivedGiB                    float64
}

// Cost is nil if there are no prices.
func (r Rates) Cost(a Amounts) *float64 {
	if r == (Rates{Currency: r.Currency}) {
		return nil
	}
	const hour, month = 3600, 730 * 3600
	return new((r.CPUHour*a.CPUSeconds+r.ReservedCPUHour*a.ReservedCPUSeconds+r.MemoryGiBHour*a.MemoryGiBSeconds)/hour +
		(r.DiskGiBMonth*a.DiskGiBSeconds+r.ArchiveGiBMonth*a.ArchiveGiBSeconds)/month +
		(r.SentGiB*float64(a.SentBytes)+r.ReceivedGiB*float64(a.ReceivedBytes))/gib)
}

// Subject is what uses something. A sandbox needs only its ID.
type Subject struct{ Project, ID, Name string }

// Day returns a time's, in UTC.
func Day(t time.Time) string { return t.UTC().Format(time.DateOnly) }

// Entry is something to add to one day.
type Entry struct {
	Day string
	Subject
	Amounts
}

// Mark says how far a machine has been counted. With a zero time, it is to be forgotten.
type Mark struct {
	MachineID string
	At        time.Time
	CPUTime   time.Duration
}

// Holding is what a subject has stored.
type Holding struct {
	Subject
	Since                   time.Time
	DiskBytes, ArchiveBytes int64
	// Snapshots are those that DiskBytes is to be measured from, if any.
	Snapshots []string
}

// Grouping is what a report has one row for.
type Grouping string

// The groupings.
const (
	BySubject Grouping = "sandbox"
	ByLabel   Grouping = "label"
	ByDay     Grouping = "day"
	ByProject Grouping = "project"
)

// Query asks for a report. A zero field selects all.
type Query struct {
	Project, Subject string
	Labels           map[string]string
	// From and To are days, and are both included.
	From, To string
	By       Grouping
	// Label is the one to group by.
	Label string
	// First is the least key.
	First string
	Limit int
}

// Row is one group of a report.
type Row struct {
	Key, Name string
	Amounts
}

// Store keeps usage.
type Store interface {
	// AddUsage writes all or none.
	AddUsage(ctx context.Context, entries []Entry, marks []Mark) error
	UsageMarks(ctx context.Context) ([]Mark, error)
	// Usage returns rows in the order of their keys.
	Usage(ctx context.Context, query Query) ([]Row, error)
}

func (q *Query) normalize() error {
	if q.To == "" {
		q.To = "9999-12-31"
	}
	for field, day := range map[string]string{"from": q.From, "to": q.To} {
		if _, err := time.Parse(time.DateOnly, day); err != nil && day != "" {
			return errdefs.Field(field, "%.40q is not a day such as 2026-01-31", day)
		}
	}
	if q.From > q.To {
		return errdefs.Field("from", "is after to")
	} else if (q.By == ByLabel) != (q.Label != "") {
		return errdefs.Field("by", "must name the label, as in label:team")
	}
	return nil
}
