package native

import (
	"cmp"
	"context"
	"net/http"
	"strings"
	"time"

	"ramet/internal/api"
	"ramet/internal/project/usage"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// Amounts are what is counted.
type Amounts usage.Amounts

// UsageRow is the use of one sandbox, label value, day or project.
type UsageRow struct {
	Key  string `json:"key" doc:"By sandbox, also the ids of snapshots, volumes and artifacts. By label, empty for all that lacks it"`
	Name string `json:"name,omitempty"`
	Amounts
	Cost *float64 `json:"cost,omitempty" doc:"At today's prices, if the server has any"`
}

// Usage is one page of a report, in the order of its keys.
type Usage struct {
	Rows     []UsageRow `json:"rows"`
	Currency string     `json:"currency,omitempty"`
	Next     string     `json:"next,omitempty" doc:"Pass this as after to get the next page"`
}

// Metrics are what a running sandbox uses now.
type Metrics struct {
	At          time.Time `json:"at"`
	CPUs        int       `json:"cpus"`
	BusyCPUs    float64   `json:"busy_cpus" doc:"The mean since an earlier measurement: about a second ago if they come that often, and at most two minutes"`
	MemoryMiB   int       `json:"memory_mib"`
	MemoryBytes int64     `json:"memory_bytes"`
	DiskMiB     int       `json:"disk_mib"`
	DiskBytes   int64     `json:"disk_bytes"`
	Files       int64     `json:"files"`
	Sent        int64     `json:"sent_bytes" doc:"In its whole life, as are the received ones"`
	Received    int64     `json:"received_bytes"`
}

func (s *server) registerUsage() {
	route(s, operation("getUsage", http.MethodGet, "/usage", http.StatusOK, "Add up what was used, and its cost"), s.getUsage)
	route(s, operation("getMetrics", http.MethodGet, "/sandboxes/{id}/metrics", http.StatusOK, "Measure a running sandbox; this does not count as a use of it"),
		func(ctx context.Context, in *InSandbox) (*body[Metrics], error) {
			m, err := s.Sandboxes.Measure(ctx, keyOf(ctx).Project, in.ID)
			if err != nil {
				return nil, err
			}
			now := Metrics{At: m.At, CPUs: m.CPUs, BusyCPUs: m.BusyCPUs, MemoryMiB: m.MemoryMiB, MemoryBytes: m.MemoryBytes, DiskMiB: m.DiskMiB, DiskBytes: m.DiskBytes, Files: m.Files}
			entries, err := s.Sandboxes.Traffic(ctx, keyOf(ctx).Project, in.ID)
			for _, e := range entries {
				now.Sent, now.Received = now.Sent+e.Sent, now.Received+e.Received
			}
			return &body[Metrics]{now}, err
		})
}

func (s *server) getUsage(ctx context.Context, in *struct {
	By      string   `query:"by" pattern:"^(sandbox|day|project|label:.+)$" patternDescription:"sandbox, day, project or label:NAME" maxLength:"200" default:"project"`
	From    string   `query:"from" maxLength:"10" doc:"The first day, in UTC, such as 2026-01-31"`
	To      string   `query:"to" maxLength:"10" doc:"The last day"`
	Project string   `query:"project" maxLength:"63" doc:"An admin may name another, or * for all. Default: the caller's"`
	Sandbox string   `query:"sandbox" maxLength:"63"`
	Labels  []string `query:"label,explode" doc:"NAME=VALUE. If it is repeated, all must match"`
	After   string   `query:"after" maxLength:"2000"`
	Limit   int      `query:"limit" minimum:"1" maximum:"1000" default:"100"`
}) (*body[Usage], error) {
	project := cmp.Or(in.Project, keyOf(ctx).Project)
	labels, err := parseLabels(in.Labels)
	if len(labels) > sandbox.MaxLabels {
		err = errdefs.Field("label", "is given more than %d times", sandbox.MaxLabels)
	}
	if err := cmp.Or(err, maySee(ctx, project)); err != nil {
		return nil, err
	} else if err := s.Usage.Refresh(ctx, s.UsageSources); err != nil {
		return nil, err
	}
	by, label, _ := strings.Cut(in.By, ":")
	rows, err := s.Usage.Report(ctx, usage.Query{
		Project: strings.TrimPrefix(project, "*"), Subject: s.idOf(ctx, in.Sandbox), Labels: labels, From: in.From, To: in.To,
		By: usage.Grouping(by), Label: label, First: in.After, Limit: in.Limit + 1,
	})
	report := Usage{Rows: api.Map(rows[:min(len(rows), in.Limit)], func(r usage.Row) UsageRow {
		return UsageRow{r.Key, r.Name, Amounts(r.Amounts), s.Usage.Rates.Cost(r.Amounts)}
	})}
	if s.Usage.Rates.Cost(usage.Amounts{}) != nil {
		report.Currency = s.Usage.Rates.Currency
	}
	if len(rows) > in.Limit {
		report.Next = rows[in.Limit].Key
	}
	return &body[Usage]{report}, err
}
