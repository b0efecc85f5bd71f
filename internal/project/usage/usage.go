// Package usage owns the metering. It adds up by the day what each sandbox, snapshot, volume and artifact uses, and prices that.
package usage

import (
	"context"
	"time"
)

const gib = 1 << 30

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

// Add adds a multiple of other. The bytes are always added once.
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

// Rates are the operator's prices. A month has 730 hours.
type Rates struct {
	Currency                                string
	CPUHour, ReservedCPUHour, MemoryGiBHour float64
	DiskGiBMonth, ArchiveGiBMonth           float64
	SentGiB, ReceivedGiB                    float64
}

// Cost returns nil if the operator has set no prices.
func (r Rates) Cost(a Amounts) *float64 {
	if r == (Rates{Currency: r.Currency}) {
		return nil
	}
	const (
		hour  = 3600
		month = 730 * hour
	)
	compute := (r.CPUHour*a.CPUSeconds + r.ReservedCPUHour*a.ReservedCPUSeconds + r.MemoryGiBHour*a.MemoryGiBSeconds) / hour
	storage := (r.DiskGiBMonth*a.DiskGiBSeconds + r.ArchiveGiBMonth*a.ArchiveGiBSeconds) / month
	network := (r.SentGiB*float64(a.SentBytes) + r.ReceivedGiB*float64(a.ReceivedBytes)) / gib
	return new(compute + storage + network)
}

// Subject is a sandbox, snapshot, volume or artifact. A sandbox needs only its ID.
type Subject struct{ Project, ID, Name string }

// Day returns the date of a time, in UTC.
func Day(t time.Time) string { return t.UTC().Format(time.DateOnly) }

// Entry is some usage to add to one day of one subject.
type Entry struct {
	Day string
	Subject
	Amounts
}

// Mark says up to when a machine has been counted. A mark with a zero time removes the stored one.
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
	// Snapshots, if there are any, are those from which DiskBytes is to be measured.
	Snapshots []string
}

// Store keeps usage.
type Store interface {
	// AddUsage writes all or none.
	AddUsage(ctx context.Context, entries []Entry, marks []Mark) error
	UsageMarks(ctx context.Context) ([]Mark, error)
	// Usage returns rows in the order of their keys.
	Usage(ctx context.Context, query Query) ([]Row, error)
}
