package ramet

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"time"
)

// DiskOptions choose the disks, and whose data on them.
type DiskOptions struct {
	// Node is one of a fleet's. The default is all of them.
	Node string
	// Project defaults to the key's own, and for an admin key to the whole server.
	Project string
	// Limit is the most items for each node. The default is 100.
	Limit int
}

// OfNode says which disk an answer is about.
type OfNode struct {
	// Node is empty on a single machine.
	Node       string   `json:"node,omitempty"`
	OtherNodes []string `json:"other_nodes"`
	// Project is empty if the answer is about the whole server.
	Project string `json:"project,omitempty"`
}

func (o OfNode) otherNodes() []string { return o.OtherNodes }

// DiskTotal is the disk space of one kind of data. What several kinds share counts for the first of them.
type DiskTotal struct {
	Kind             string `json:"kind"`
	Count            int    `json:"count"`
	SizeBytes        int64  `json:"size_bytes"`
	ReclaimableBytes int64  `json:"reclaimable_bytes"`
}

// DiskItem is one image or one runtime.
type DiskItem struct {
	Kind    string `json:"kind"`
	ID      string `json:"id"`
	Project string `json:"project,omitempty"`
	// Names has the first 10 of the references and the templates that stand for it.
	Names []string `json:"names"`
	// OwnBytes is what no other image has.
	OwnBytes    int64     `json:"own_bytes"`
	SharedBytes int64     `json:"shared_bytes"`
	Reclaimable bool      `json:"reclaimable"`
	UsedAt      time.Time `json:"used_at,omitzero"`
}

// DiskUsage says what takes the disk of one server.
type DiskUsage struct {
	OfNode
	SizeBytes        int64 `json:"size_bytes"`
	ReclaimableBytes int64 `json:"reclaimable_bytes"`
	// RunningBytes is what running sandboxes have written since their last saves. It is not in SizeBytes.
	RunningBytes int64       `json:"running_bytes"`
	Totals       []DiskTotal `json:"totals"`
	// Items has the largest first, and MoreItems counts those that the limit has left out.
	Items     []DiskItem `json:"items"`
	MoreItems int        `json:"more_items"`
}

// DiskUsage returns a report for each node. If some nodes fail, it returns the others' reports with the error.
func (c *Client) DiskUsage(ctx context.Context, options DiskOptions) ([]DiskUsage, error) {
	return askNodes[DiskUsage](ctx, c, request{method: http.MethodGet, path: api + "/disk"}, options)
}

// PruneOptions say what a prune frees.
type PruneOptions struct {
	DiskOptions
	// UnusedFor spares the images and build steps that have been used within that time.
	UnusedFor time.Duration
	// DryRun only says what would be freed.
	DryRun bool
}

// Freed is what a prune has freed of one kind of data.
type Freed struct {
	Kind      string `json:"kind"`
	Count     int    `json:"count"`
	SizeBytes int64  `json:"size_bytes"`
}

// Pruned says what a prune has freed on one server, or would free.
type Pruned struct {
	OfNode
	DryRun     bool       `json:"dry_run"`
	FreedBytes int64      `json:"freed_bytes"`
	Freed      []Freed    `json:"freed"`
	Items      []DiskItem `json:"items"`
	MoreItems  int        `json:"more_items"`
}

// Prune frees what nothing needs, on each node. If some nodes fail, it returns the others' results with the error.
func (c *Client) Prune(ctx context.Context, options PruneOptions) ([]Pruned, error) {
	body := map[string]any{"dry_run": options.DryRun, "unused_for_ms": options.UnusedFor.Milliseconds()}
	return askNodes[Pruned](ctx, c, request{method: http.MethodPost, path: api + "/disk/prune", json: body, repeatable: true}, options.DiskOptions)
}

// askNodes sends a request to the node that the options name, or else to any node and then to all others.
func askNodes[Answer interface{ otherNodes() []string }](ctx context.Context, c *Client, r request, options DiskOptions) ([]Answer, error) {
	ask := func(node string) (Answer, error) {
		r.query = queryOf("node", node, "project", options.Project)
		if options.Limit != 0 {
			r.query.Set("limit", strconv.Itoa(options.Limit))
		}
		return answerTo[Answer](ctx, c, r)
	}
	first, err := ask(options.Node)
	if err != nil {
		return nil, err
	}
	answers := []Answer{first}
	if options.Node != "" {
		return answers, nil
	}
	var failures []error
	for _, node := range first.otherNodes() {
		answer, err := ask(node)
		if err != nil {
			failures = append(failures, fmt.Errorf("node %s: %w", node, err))
			continue
		}
		answers = append(answers, answer)
	}
	return answers, errors.Join(failures...)
}
