package native

import (
	"context"
	"net/http"
	"strings"
	"time"

	"ramet/internal/api"
	"ramet/internal/fleet/routing"
	"ramet/internal/project/apikey"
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

type usageRoutes struct{ *server }

func (s usageRoutes) register() {
	register(s, s.getUsage, route{
		ID: "getUsage", Pattern: "GET /usage", Status: http.StatusOK,
		Scope: apikey.Read, Routing: toSandboxInQuery,
		Summary: "Add up what was used, and its cost",
	})
	register(s, s.getMetrics, route{
		ID: "getMetrics", Pattern: "GET /sandboxes/{id}/metrics", Status: http.StatusOK,
		Scope: apikey.Read, Routing: routing.ToSandbox,
		Summary: "Measure a running sandbox; this does not count as a use of it",
	})
}

type getUsageInput struct {
	By      string   `query:"by" pattern:"^(sandbox|day|project|label:.+)$" patternDescription:"sandbox, day, project or label:NAME" maxLength:"200" default:"project"`
	From    string   `query:"from" maxLength:"10" doc:"The first day, in UTC, such as 2026-01-31"`
	To      string   `query:"to" maxLength:"10" doc:"The last day"`
	Project string   `query:"project" maxLength:"63" doc:"An admin may name another, or * for all. Default: the caller's"`
	Sandbox string   `query:"sandbox" maxLength:"63"`
	Labels  []string `query:"label,explode" doc:"NAME=VALUE. If it is repeated, all must match"`
	After   string   `query:"after" maxLength:"2000"`
	Limit   int      `query:"limit" minimum:"1" maximum:"1000" default:"100"`
}

func (s usageRoutes) getUsage(ctx context.Context, in *getUsageInput) (*body[Usage], error) {
	query, err := s.usageQuery(ctx, in)
	if err != nil {
		return nil, err
	}
	rows, err := s.Usage.Report(ctx, s.UsageSources, query)
	if err != nil {
		return nil, err
	}
	page, more := api.CutPage(rows, in.Limit)
	report := Usage{Rows: api.Map(page, s.describeUsage)}
	if hasPrices := s.Usage.Rates.Cost(usage.Amounts{}) != nil; hasPrices {
		report.Currency = s.Usage.Rates.Currency
	}
	if more {
		report.Next = rows[in.Limit].Key
	}
	return reply(report), nil
}

func (s usageRoutes) usageQuery(ctx context.Context, in *getUsageInput) (usage.Query, error) {
	labels, err := parseLabels(in.Labels)
	if err != nil {
		return usage.Query{}, err
	}
	if len(labels) > sandbox.MaxLabels {
		return usage.Query{}, errdefs.Field("label", "is given more than %d times", sandbox.MaxLabels)
	}
	project, err := projectFilter(ctx, in.Project)
	if err != nil {
		return usage.Query{}, err
	}
	by, label, _ := strings.Cut(in.By, ":")
	return usage.Query{
		Project: project, Subject: s.idOf(ctx, in.Sandbox), Labels: labels, From: in.From, To: in.To,
		By: usage.Grouping(by), Label: label, First: in.After, Limit: in.Limit + 1,
	}, nil
}

func (s usageRoutes) describeUsage(r usage.Row) UsageRow {
	return UsageRow{Key: r.Key, Name: r.Name, Amounts: Amounts(r.Amounts), Cost: s.Usage.Rates.Cost(r.Amounts)}
}

func (s usageRoutes) getMetrics(ctx context.Context, in *InSandbox) (*body[Metrics], error) {
	m, err := s.Monitor.MeasureWithTraffic(ctx, projectOf(ctx), in.ID)
	if err != nil {
		return nil, err
	}
	return reply(Metrics{
		At:          m.At,
		CPUs:        m.CPUs,
		BusyCPUs:    m.BusyCPUs,
		MemoryMiB:   m.MemoryMiB,
		MemoryBytes: m.MemoryBytes,
		DiskMiB:     m.DiskMiB,
		DiskBytes:   m.DiskBytes,
		Files:       m.Files,
		Sent:        m.SentBytes,
		Received:    m.ReceivedBytes,
	}), nil
}
