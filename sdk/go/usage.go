package ramet

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"strconv"
	"time"
)

// UsageQuery asks for a report. A zero field selects all of the caller's project.
type UsageQuery struct {
	// By is sandbox, day, project or label:NAME. The default is project.
	By string
	// From and To are days in UTC, such as 2026-01-31, and are both included.
	From, To string
	// Project lets an admin name another, or * for all.
	Project, Sandbox string
	Labels           map[string]string
}

// UsageRow is the use of one sandbox, label value, day or project.
type UsageRow struct {
	// Key may also be the id of a snapshot, a volume or an artifact. By label, it is empty for all that lacks that.
	Key                string  `json:"key"`
	Name               string  `json:"name,omitempty"`
	RunningSeconds     float64 `json:"running_seconds"`
	CPUSeconds         float64 `json:"cpu_seconds"`
	ReservedCPUSeconds float64 `json:"reserved_cpu_seconds"`
	MemoryGiBSeconds   float64 `json:"memory_gib_seconds"`
	DiskGiBSeconds     float64 `json:"disk_gib_seconds"`
	ArchiveGiBSeconds  float64 `json:"archive_gib_seconds"`
	SentBytes          int64   `json:"sent_bytes"`
	ReceivedBytes      int64   `json:"received_bytes"`
	// Cost is at today's prices.
	Cost float64 `json:"cost,omitempty"`
}

// Usage is a report. Its Currency is empty if the server has no prices.
type Usage struct {
	Rows     []UsageRow `json:"rows"`
	Currency string     `json:"currency,omitempty"`
}

// Usage adds up what was used, up to now.
func (c *Client) Usage(ctx context.Context, q UsageQuery) (Usage, error) {
	report, query := Usage{Rows: []UsageRow{}}, queryOf("by", q.By, "from", q.From, "to", q.To, "project", q.Project, "sandbox", q.Sandbox)
	for name, value := range q.Labels {
		query.Add("label", name+"="+value)
	}
	err := eachPage(ctx, c, "/usage", query, func(page map[string]json.RawMessage) error {
		var rows []UsageRow
		_ = json.Unmarshal(page["currency"], &report.Currency) // There may be none.
		err := json.Unmarshal(page["rows"], &rows)
		report.Rows = append(report.Rows, rows...)
		return err
	})
	return report, err
}

// Metrics are what a running sandbox uses at one moment.
type Metrics struct {
	At   time.Time `json:"at"`
	CPUs int       `json:"cpus"`
	// BusyCPUs is the mean since an earlier measurement.
	BusyCPUs    float64 `json:"busy_cpus"`
	MemoryMiB   int     `json:"memory_mib"`
	MemoryBytes int64   `json:"memory_bytes"`
	DiskMiB     int     `json:"disk_mib"`
	DiskBytes   int64   `json:"disk_bytes"`
	Files       int64   `json:"files"`
	// These two are of its whole life.
	SentBytes     int64 `json:"sent_bytes"`
	ReceivedBytes int64 `json:"received_bytes"`
}

// Metrics neither resumes the sandbox nor keeps it from being idle.
func (s *Sandbox) Metrics(ctx context.Context) (Metrics, error) {
	return answerTo[Metrics](ctx, s.client, request{method: http.MethodGet, path: s.path() + "/metrics"})
}

// AuditEntry is one request that could change something, or look inside something.
type AuditEntry struct {
	At      time.Time `json:"at"`
	Project string    `json:"project"`
	// Actor is a key's id, admin for the server's own key, token:SANDBOX, or empty for a stranger.
	Actor     string `json:"actor"`
	Address   string `json:"address"`
	Operation string `json:"operation"`
	Target    string `json:"target"`
	// Made is the id of what it has made or changed.
	Made string `json:"made,omitempty"`
	// Outcome is ok, or the code of its error.
	Outcome string `json:"outcome"`
}

// AuditQuery selects entries. A zero field selects all of the caller's project.
type AuditQuery struct {
	// Project lets an admin name another, or * for all.
	Project, Actor string
	// About is a part of the target, or an id.
	About string
	// After is what the page before has returned. Limit defaults to 100.
	After string
	Limit int
}

// Audit returns a page of the audit log, newest first. next is empty on the last.
func (c *Client) Audit(ctx context.Context, q AuditQuery) (entries []AuditEntry, next string, err error) {
	page, err := answerTo[struct {
		Entries []AuditEntry
		Next    string
	}](ctx, c, request{
		method: http.MethodGet, path: api + "/audit",
		query: queryOf("project", q.Project, "actor", q.Actor, "about", q.About, "after", q.After, "limit", strconv.Itoa(cmp.Or(q.Limit, 100))),
	})
	return page.Entries, page.Next, err
}
