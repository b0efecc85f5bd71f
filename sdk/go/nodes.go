package ramet

import (
	"context"
	"net/http"
	"strconv"
	"time"
)

// Node describes one of a fleet's, as it has last reported.
type Node struct {
	Name string `json:"name"`
	// State is ready, starting, draining, stopped, silent or lost.
	State     string    `json:"state"`
	Address   string    `json:"address"`
	StartedAt time.Time `json:"started_at"`
	// Price is for an hour.
	Price         float64  `json:"price"`
	Runtime       string   `json:"runtime"`
	Isolations    []string `json:"isolations"`
	CPUFeatures   []string `json:"cpu_features"`
	CPUs          int      `json:"cpus"`
	BusyCPUs      float64  `json:"busy_cpus"`
	MemoryMiB     int      `json:"memory_mib"`
	FreeMemoryMiB int      `json:"free_memory_mib"`
	FreeDiskMiB   int      `json:"free_disk_mib"`
	GPUs          int      `json:"gpus"`
	FreeGPUs      int      `json:"free_gpus"`
	Sandboxes     int      `json:"sandboxes"`
	// SnapshotFormat is the newest that it reads.
	SnapshotFormat int `json:"snapshot_format"`
	// These are what it holds. Volumes names projects.
	Templates []string `json:"templates"`
	Images    int      `json:"images"`
	Snapshots int      `json:"snapshots"`
	Volumes   []string `json:"volumes"`
}

// Drained says what has become of a node's running sandboxes, by their ids.
type Drained struct {
	// Moved has the node that each runs on now.
	Moved map[string]string `json:"moved"`
	// Stayed says why each of the others, or a project's volumes, could not move.
	Stayed map[string]string `json:"stayed"`
}

func nodePath(name string) string { return api + "/nodes/" + segment(name) }

// Nodes lists a fleet's. Like the other calls on nodes, it takes an admin key.
func (c *Client) Nodes(ctx context.Context) ([]Node, error) {
	list, err := answerTo[struct{ Nodes []Node }](ctx, c, request{method: http.MethodGet, path: api + "/nodes"})
	return list.Nodes, err
}

// DrainNode has a node take no more sandboxes, and moves those that it has, with their memory.
func (c *Client) DrainNode(ctx context.Context, name string) (Drained, error) {
	return answerTo[Drained](ctx, c, request{method: http.MethodPost, path: nodePath(name) + "/drain", repeatable: true})
}

// UndrainNode has it take sandboxes again.
func (c *Client) UndrainNode(ctx context.Context, name string) error {
	return c.call(ctx, request{method: http.MethodDelete, path: nodePath(name) + "/drain", repeatable: true}, nil)
}

// RemoveNode forgets one that is lost. With force, the volumes that only it has are given up.
func (c *Client) RemoveNode(ctx context.Context, name string, force bool) error {
	return c.call(ctx, request{method: http.MethodDelete, path: nodePath(name), query: queryOf("force", strconv.FormatBool(force))}, nil)
}
