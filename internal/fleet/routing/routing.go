// Package routing lets each route of the API declare which region and which node serve it.
//
// A protocol gives a Rule with each route that it adds to its Mux. An edge reads the rule's Region, and a node of a
// fleet reads its Node, so neither of them knows any path.
package routing

import (
	"net/http"

	"ramet/internal/sandbox"
)

// Rule says where the requests of one route are served. Node and Region have no default.
//
// Most rules have a subject, such as the sandbox that the request is about. The subject is the value of the first
// wildcard in the route's pattern, unless the field Subject is set.
type Rule struct {
	Node   Node
	Region Region

	// Subject reads the subject from elsewhere in the request. It may use nothing but the request, since an edge calls it.
	Subject func(*http.Request) string
	// FindSubject is a node's way to look up a subject that the request does not name.
	FindSubject func(*http.Request) string
	// AssignsNode lets a request with a valid key choose the VolumesNode or the BuildsNode of a project that has none.
	AssignsNode bool
	// States returns the snapshots and sandboxes that a request takes into its sandbox. A node that cannot read their
	// format is passed over. States must leave the body to be read again.
	States func(*http.Request) []sandbox.Ref
	// IfNodeLost finishes the response to a request whose node is lost meanwhile. Without it the connection breaks.
	IfNodeLost func(w http.ResponseWriter, begun bool)
	// Paging describes the list of a route that has MergedRegions.
	Paging Paging
}

// Node says which node of a fleet serves a request.
type Node string

// The nodes that a rule can ask for.
const (
	// AnyNode is the node that has received the request, provided that it holds its lease.
	AnyNode Node = "any"
	// ThisNode is the node that has received the request, even if it has lost its lease.
	ThisNode Node = "this"
	// LeaderNode is the fleet's leader.
	LeaderNode Node = "leader"
	// NamedNode is the node whose name is the subject.
	NamedNode Node = "named"
	// SandboxNode runs the subject, which is the id or the name of a sandbox in the caller's project.
	SandboxNode Node = "sandbox"
	// SandboxIDNode runs the subject, which is the id of a sandbox in any project.
	SandboxIDNode Node = "sandbox id"
	// VolumesNode holds the volumes of the caller's project.
	VolumesNode Node = "volumes"
	// MountsNode is the VolumesNode, or the SandboxNode if the project has no volumes.
	MountsNode Node = "mounts"
	// BuildsNode builds the templates of the caller's project.
	BuildsNode Node = "builds"
)

// Region says which region an edge sends a request to. A caller may pin a request to a region. The pin holds, except
// for KeysRegion and for a subject whose id names its region.
type Region string

// The regions that a rule can ask for.
const (
	// DefaultRegion is the one that the edge's settings name.
	DefaultRegion Region = "default"
	// KeysRegion is the default region, from which the others copy the keys.
	KeysRegion Region = "keys"
	// NearestRegion is the healthy region that is nearest to the caller.
	NearestRegion Region = "nearest"
	// RegionWithCapacity is the nearest region that can create the sandbox which the body describes.
	RegionWithCapacity Region = "with capacity"
	// IDRegion is the region that the subject's id names, or else the default region.
	IDRegion Region = "id"
	// SandboxRegion has the subject, which is the id or the name of a sandbox.
	SandboxRegion Region = "sandbox"
	// SnapshotRegion has the subject, which is the id or the name of a snapshot.
	SnapshotRegion Region = "snapshot"
	// QueryRegion is the region of the id in the query parameter "sandbox", or else the default region.
	QueryRegion Region = "query"
	// BodyRegion has the sandboxes and snapshots that the members of the JSON body refer to.
	BodyRegion Region = "body"
	// SignerRegion is IDRegion, whatever the pin. Without a subject, it is the region that recognizes the URL's signature.
	SignerRegion Region = "signer"
	// EveryRegion repeats a change in all regions.
	EveryRegion Region = "every"
	// MergedRegions asks all regions for a list, and merges their pages.
	MergedRegions Region = "merged"
	// EdgeHealth has the edge report whether any region is healthy.
	EdgeHealth Region = "edge health"
	// EdgeLiveness has the edge report that it runs.
	EdgeLiveness Region = "edge liveness"
)

// Paging tells an edge how to read a route's list.
type Paging struct {
	// Member is the JSON member that has the items. If it is empty, the body is a bare array and the cursor is in a header.
	Member string
	// Cursor is the query parameter that asks for the next page. It is empty for a list that has no pages.
	Cursor string
	// IDIsCursor says that the id of any item is a valid cursor, so that an edge can cut a page short to keep the order.
	IDIsCursor bool
}

// These rules are shared by several protocols.
var (
	// Anywhere is for a route that any node of the default region can serve.
	Anywhere = Rule{Node: AnyNode, Region: DefaultRegion}
	// NewSandbox is for a create.
	NewSandbox = Rule{Node: AnyNode, Region: RegionWithCapacity}
	// ToSandbox is for a route that acts on the sandbox in its path.
	ToSandbox = Rule{Node: SandboxNode, Region: SandboxRegion}
	// ToSandboxRecord is for a route that reads only the database's record of the sandbox in its path.
	ToSandboxRecord = Rule{Node: AnyNode, Region: SandboxRegion}
	// ToLeader is for what only the leader of the default region keeps.
	ToLeader = Rule{Node: LeaderNode, Region: DefaultRegion}
	// ToVolumes is for a route that uses the project's volumes.
	ToVolumes = Rule{Node: VolumesNode, Region: DefaultRegion}
	// NewVolume is for a route that makes a volume.
	NewVolume = Rule{Node: VolumesNode, Region: DefaultRegion, AssignsNode: true}
	// ReadsBuilds is for a route that reads the state of the project's builds.
	ReadsBuilds = Rule{Node: BuildsNode, Region: DefaultRegion}
	// ChangesTemplates is for a route that builds or changes the project's templates.
	ChangesTemplates = Rule{Node: BuildsNode, Region: DefaultRegion, AssignsNode: true}
	// Health is for a route that says whether a create would work.
	Health = Rule{Node: AnyNode, Region: EdgeHealth}
)
