package native

import (
	"context"
	"net/http"
	"time"

	"ramet/internal/api"
	"ramet/internal/fleet/routing"
	"ramet/internal/project/apikey"
	"ramet/internal/storage/diskusage"
	"ramet/internal/sys/errdefs"
)

// DiskKind names a kind of data on the disk.
type DiskKind struct {
	Kind string `json:"kind" enum:"images,templates,unnamed_images,build_steps,cache_mounts,built_in_images,runtimes,snapshots,sandboxes,volumes,artifacts,logs,database,set_aside,other"`
}

// DiskTotal is the disk space of one kind of data.
type DiskTotal struct {
	DiskKind
	Count            int   `json:"count" doc:"Zero for logs, database and other"`
	SizeBytes        int64 `json:"size_bytes" doc:"What several kinds share counts for the first of them"`
	ReclaimableBytes int64 `json:"reclaimable_bytes" doc:"What a prune would free"`
}

// DiskItem is one image or one runtime.
type DiskItem struct {
	DiskKind
	ID          string    `json:"id" doc:"Its name in the data directory"`
	Project     string    `json:"project,omitempty"`
	Names       []string  `json:"names" doc:"The first 10 of the references and the templates that stand for it"`
	OwnBytes    int64     `json:"own_bytes" doc:"What no other image has"`
	SharedBytes int64     `json:"shared_bytes"`
	Reclaimable bool      `json:"reclaimable"`
	UsedAt      time.Time `json:"used_at,omitzero"`
}

// OfNode is the part of an answer that says which disk it is about.
type OfNode struct {
	Node       string   `json:"node,omitempty" doc:"In a fleet, the node that has answered"`
	OtherNodes []string `json:"other_nodes" doc:"Each has a disk of its own. Pass its name as node to reach it"`
	Project    string   `json:"project,omitempty" doc:"Left out if the answer is about the whole server"`
}

// DiskItems is the part of an answer that lists images and runtimes.
type DiskItems struct {
	Items     []DiskItem `json:"items" doc:"Those with the most bytes of their own come first"`
	MoreItems int        `json:"more_items" doc:"How many the limit has left out"`
}

// DiskUsage says what takes the disk of one server.
type DiskUsage struct {
	OfNode
	SizeBytes        int64       `json:"size_bytes" doc:"Of all kinds. For the whole server, this is what du says of the data directory"`
	ReclaimableBytes int64       `json:"reclaimable_bytes"`
	RunningBytes     int64       `json:"running_bytes" doc:"What running sandboxes have written since their last saves. It is not in size_bytes, and du does not see it"`
	Totals           []DiskTotal `json:"totals"`
	DiskItems
}

// Prune is the request to free what nothing needs.
type Prune struct {
	DryRun      bool  `json:"dry_run,omitempty" doc:"Only say what would be freed"`
	UnusedForMS int64 `json:"unused_for_ms,omitempty" minimum:"0" maximum:"315360000000" doc:"Spare the images and build steps that have been used within this time"`
}

// Freed is what a prune has freed of one kind of data.
type Freed struct {
	DiskKind
	Count     int   `json:"count"`
	SizeBytes int64 `json:"size_bytes"`
}

// Pruned says what a prune has freed on one server, or would free.
type Pruned struct {
	OfNode
	DryRun     bool    `json:"dry_run"`
	FreedBytes int64   `json:"freed_bytes"`
	Freed      []Freed `json:"freed" doc:"Only the kinds of which something went"`
	DiskItems
}

// OnDisk is the query that chooses a disk, and whose data on it.
type OnDisk struct {
	Node    string `query:"node" maxLength:"253" doc:"A node of a fleet. Default: the one that receives the request"`
	Project string `query:"project" maxLength:"63" doc:"Default: the key's project, or for an admin key *, which is the whole server"`
	Limit   int    `query:"limit" minimum:"1" maximum:"100000" default:"100" doc:"Of the items"`
}

type diskRoutes struct{ *server }

var toNodeInQuery = routing.Rule{
	Node:    routing.NamedNode,
	Region:  routing.DefaultRegion,
	Subject: func(r *http.Request) string { return r.URL.Query().Get("node") },
}

func (s diskRoutes) register() {
	register(s, s.getDiskUsage, route{
		ID: "getDiskUsage", Pattern: "GET /disk", Status: http.StatusOK,
		Scope: apikey.Read, Routing: toNodeInQuery,
		Summary: "Show what takes the disk, and how much of it can be freed",
	})
	register(s, s.prune, route{
		ID: "prune", Pattern: "POST /disk/prune", Status: http.StatusOK,
		Scope: apikey.All, Routing: toNodeInQuery,
		Summary: "Free the images, build steps and runtimes that nothing needs",
	})
}

func (s diskRoutes) getDiskUsage(ctx context.Context, in *OnDisk) (*body[DiskUsage], error) {
	disk, err := s.chooseDisk(ctx, *in)
	if err != nil {
		return nil, err
	}
	report, err := s.DiskUsage.Report(ctx, disk.Project)
	if err != nil {
		return nil, err
	}
	usage := DiskUsage{
		OfNode:       disk,
		RunningBytes: report.RunningBytes,
		Totals:       api.Map(report.Totals, describeDiskTotal),
		DiskItems:    describeDiskItems(report.Items, in.Limit),
	}
	for _, total := range report.Totals {
		usage.SizeBytes += total.Bytes
		usage.ReclaimableBytes += total.Reclaimable
	}
	return reply(usage), nil
}

type pruneInput struct {
	OnDisk
	Body *Prune
}

func (s diskRoutes) prune(ctx context.Context, in *pruneInput) (*body[Pruned], error) {
	disk, err := s.chooseDisk(ctx, in.OnDisk)
	if err != nil {
		return nil, err
	}
	request := orZero(in.Body)
	result, err := s.DiskUsage.Prune(ctx, diskusage.PruneOptions{
		Project:   disk.Project,
		UnusedFor: milliseconds(request.UnusedForMS),
		DryRun:    request.DryRun,
	})
	if err != nil {
		return nil, err
	}
	pruned := Pruned{
		OfNode:    disk,
		DryRun:    request.DryRun,
		Freed:     api.Map(result.Freed, describeFreed),
		DiskItems: describeDiskItems(result.Items, in.Limit),
	}
	for _, freed := range result.Freed {
		pruned.FreedBytes += freed.Bytes
	}
	return reply(pruned), nil
}

// chooseDisk refuses a request for another node. The fleet has passed it on unless that node is unknown or lost.
func (s diskRoutes) chooseDisk(ctx context.Context, in OnDisk) (OfNode, error) {
	if in.Project == "" && callerOf(ctx).Admin {
		in.Project = "*"
	}
	project, err := projectFilter(ctx, in.Project)
	if err != nil {
		return OfNode{}, err
	}
	if in.Node != "" && in.Node != s.Fleet.Name() {
		return OfNode{}, &errdefs.Error{Code: errdefs.NotFound, Field: "node", Message: "node: there is no such node, or it is lost"}
	}
	others, err := s.Fleet.OtherNodes(ctx)
	if err != nil {
		return OfNode{}, err
	}
	return OfNode{Node: s.Fleet.Name(), OtherNodes: append([]string{}, others...), Project: project}, nil
}

func describeDiskTotal(total diskusage.Total) DiskTotal {
	return DiskTotal{DiskKind: DiskKind{string(total.Kind)}, Count: total.Count, SizeBytes: total.Bytes, ReclaimableBytes: total.Reclaimable}
}

func describeFreed(freed diskusage.Freed) Freed {
	return Freed{DiskKind: DiskKind{string(freed.Kind)}, Count: freed.Count, SizeBytes: freed.Bytes}
}

func describeDiskItems(items []diskusage.Item, limit int) DiskItems {
	page, _ := api.CutPage(items, limit)
	return DiskItems{Items: api.Map(page, describeDiskItem), MoreItems: len(items) - len(page)}
}

func describeDiskItem(item diskusage.Item) DiskItem {
	const maxNames = 10
	names, _ := api.CutPage(item.Names, maxNames)
	return DiskItem{
		DiskKind:    DiskKind{string(item.Kind)},
		ID:          item.ID,
		Project:     item.Project,
		Names:       append([]string{}, names...),
		OwnBytes:    item.OwnBytes,
		SharedBytes: item.SharedBytes,
		Reclaimable: item.IsReclaimable,
		UsedAt:      item.UsedAt.UTC(),
	}
}
