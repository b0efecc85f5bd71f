package native

import (
	"context"
	"net/http"
	"time"

	"ramet/internal/fleet"
	"ramet/internal/fleet/routing"
	"ramet/internal/project/apikey"
	"ramet/internal/sandbox"
)

// Node describes one of a fleet's, as it has last reported.
type Node struct {
	Name           string    `json:"name"`
	State          string    `json:"state" enum:"ready,starting,draining,stopped,silent,lost" doc:"A stopped or silent one is lost when its lease runs out"`
	Address        string    `json:"address" doc:"Where the other nodes reach it"`
	StartedAt      time.Time `json:"started_at"`
	Runtime        string    `json:"runtime"`
	Price          float64   `json:"price" doc:"For an hour, in the server's currency"`
	Isolations     []string  `json:"isolations"`
	CPUFeatures    []string  `json:"cpu_features"`
	SnapshotFormat int       `json:"snapshot_format" doc:"The newest that it reads"`
	CPUs           int       `json:"cpus"`
	BusyCPUs       float64   `json:"busy_cpus"`
	MemoryMiB      int       `json:"memory_mib" doc:"What its sandboxes may use together"`
	FreeMemoryMiB  int       `json:"free_memory_mib"`
	FreeDiskMiB    int       `json:"free_disk_mib"`
	GPUs           int       `json:"gpus"`
	FreeGPUs       int       `json:"free_gpus"`
	Sandboxes      int       `json:"sandboxes" doc:"Running ones"`
	Templates      []string  `json:"templates" doc:"Those that it holds: the server's own, and others as PROJECT/NAME:TAG"`
	Images         int       `json:"images" doc:"How many of the projects' it holds, up to 200"`
	Snapshots      int       `json:"snapshots" doc:"How many pauses and named ones it holds a copy of, up to 200"`
	Volumes        []string  `json:"volumes" doc:"The projects whose volumes it has"`
}

// NodeList is all of them, by name.
type NodeList struct {
	Nodes []Node `json:"nodes"`
}

// Drained says what has become of a node's running sandboxes.
type Drained struct {
	Moved  map[string]string `json:"moved" doc:"The node that each runs on now, by its id"`
	Stayed map[string]string `json:"stayed" doc:"Why each of the others, or a project's volumes, could not move. The node is empty if this is"`
}

// InNode is the part of a route that names one.
type InNode struct {
	Name string `path:"node"`
}

type nodeRoutes struct{ *server }

var toNamedNode = routing.Rule{Node: routing.NamedNode, Region: routing.DefaultRegion}

func (s nodeRoutes) register() {
	register(s, s.listNodes, route{
		ID: "listNodes", Pattern: "GET /nodes", Status: http.StatusOK,
		Scope: apikey.All, AdminOnly: true, Routing: routing.Anywhere,
		Summary: "List a fleet's nodes, with what each has and holds",
	})
	register(s, s.drainNode, route{
		ID: "drainNode", Pattern: "POST /nodes/{node}/drain", Status: http.StatusOK,
		Scope: apikey.All, AdminOnly: true, Routing: toNamedNode,
		Summary: "Have a node take no more sandboxes, and move those that it has, with their memory",
	})
	register(s, s.undrainNode, route{
		ID: "undrainNode", Pattern: "DELETE /nodes/{node}/drain", Status: http.StatusNoContent,
		Scope: apikey.All, AdminOnly: true, Routing: toNamedNode,
		Summary: "Have a node take sandboxes again",
	})
	register(s, s.removeNode, route{
		ID: "removeNode", Pattern: "DELETE /nodes/{node}", Status: http.StatusNoContent,
		Scope: apikey.All, AdminOnly: true, Routing: routing.Anywhere,
		Summary: "Forget a node that is lost",
	})
}

func (s nodeRoutes) listNodes(ctx context.Context, _ *empty) (*body[NodeList], error) {
	nodes, err := s.Fleet.Nodes(ctx)
	if err != nil {
		return nil, err
	}
	var list NodeList
	for _, node := range nodes {
		list.Nodes = append(list.Nodes, s.describeMember(node.Member, node.Volumes))
	}
	return reply(list), nil
}

func (s nodeRoutes) drainNode(ctx context.Context, in *InNode) (*body[Drained], error) {
	drained, err := s.Fleet.DrainNode(ctx, in.Name)
	return reply(Drained(drained)), err
}

func (s nodeRoutes) undrainNode(ctx context.Context, in *InNode) (*empty, error) {
	return nil, s.Fleet.UndrainNode(ctx, in.Name)
}

type removeNodeInput struct {
	InNode
	Force bool `query:"force" doc:"Also give up the volumes that only it has"`
}

func (s nodeRoutes) removeNode(ctx context.Context, in *removeNodeInput) (*empty, error) {
	return nil, s.Fleet.RemoveNode(ctx, in.Name, in.Force)
}

func (s nodeRoutes) describeMember(m fleet.Member, volumes []string) Node {
	// The lists are never nil, which JSON would show as null.
	n := Node{
		Name:           m.Name,
		State:          memberState(m),
		Address:        m.Address,
		StartedAt:      m.JoinedAt,
		Runtime:        m.Profile.Runtime,
		Price:          m.Profile.Price,
		SnapshotFormat: m.Profile.Reads(),
		Isolations:     append([]string{}, m.Profile.Isolations...),
		CPUFeatures:    append([]string{}, m.Profile.CPUFeatures...),
		Templates:      []string{},
		Volumes:        append([]string{}, volumes...),
		CPUs:           m.Load.CPUs,
		BusyCPUs:       m.Load.BusyCPUs,
		MemoryMiB:      m.Load.MemoryMiB,
		FreeMemoryMiB:  m.Load.FreeMemoryMiB,
		FreeDiskMiB:    m.Load.FreeDiskMiB,
		GPUs:           m.Load.Limit.GPUs,
		FreeGPUs:       m.Load.Limit.GPUs - m.Load.Promised.GPUs,
	}
	if !m.Lost {
		n.Sandboxes = m.Load.Promised.Sandboxes
	}
	for _, held := range m.Profile.Holds {
		switch {
		case s.Specs.IsBuiltIn(held):
			n.Templates = append(n.Templates, held)
		case sandbox.IsLasting(held):
			n.Snapshots++
		default:
			n.Images++
		}
	}
	n.Templates = append(n.Templates, s.Templates.Named(m.Profile.Has)...)
	return n
}

func memberState(m fleet.Member) string {
	switch {
	case m.Lost:
		return "lost"
	case m.Load.Stopped:
		return "stopped"
	case !m.IsUp():
		return "silent"
	case m.Draining:
		return "draining"
	case !m.Load.Ready:
		return "starting"
	}
	return "ready"
}
