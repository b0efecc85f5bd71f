package native

import (
	"context"
	"net/http"
	"time"

	"ramet/internal/api"
	"ramet/internal/fleet/routing"
	"ramet/internal/project/apikey"
	"ramet/internal/sandbox"
)

// CreateGroup is the request for a group.
type CreateGroup struct {
	LeaseMS int64 `json:"lease_ms,omitempty" minimum:"1" maximum:"2592000000" doc:"How long it lives after each renewal. Default: one minute"`
}

// Group is a set of sandboxes that are all deleted when its lease runs out.
type Group struct {
	ID        string    `json:"id"`
	LeaseMS   int64     `json:"lease_ms"`
	CreatedAt time.Time `json:"created_at"`
	ExpiresAt time.Time `json:"expires_at"`
}

// GroupList is a project's groups, oldest first.
type GroupList struct {
	Groups []Group `json:"groups"`
}

// InGroup is the part of a route that names a group.
type InGroup struct {
	ID string `path:"group"`
}

type groupRoutes struct{ *server }

// The leader keeps the groups' leases.
var (
	newGroup  = routing.Rule{Node: routing.LeaderNode, Region: routing.NearestRegion}
	toGroup   = routing.Rule{Node: routing.LeaderNode, Region: routing.IDRegion}
	allGroups = routing.Rule{Node: routing.LeaderNode, Region: routing.MergedRegions, Paging: routing.Paging{Member: "groups"}}
)

func (s groupRoutes) register() {
	register(s, s.createGroup, route{
		ID: "createGroup", Pattern: "POST /groups", Status: http.StatusCreated,
		Scope: apikey.Sandboxes, Routing: newGroup,
		Summary: "Make a group, whose sandboxes live only while its lease is renewed",
	})
	register(s, s.listGroups, route{
		ID: "listGroups", Pattern: "GET /groups", Status: http.StatusOK,
		Scope: apikey.Read, Routing: allGroups,
		Summary: "List the project's groups",
	})
	register(s, s.getGroup, route{
		ID: "getGroup", Pattern: "GET /groups/{group}", Status: http.StatusOK,
		Scope: apikey.Read, Routing: toGroup,
		Summary: "Describe a group",
	})
	register(s, s.renewGroup, route{
		ID: "renewGroup", Pattern: "POST /groups/{group}/renew", Status: http.StatusOK,
		Scope: apikey.Sandboxes, Routing: toGroup,
		Summary: "Start a group's lease anew",
	})
	register(s, s.deleteGroup, route{
		ID: "deleteGroup", Pattern: "DELETE /groups/{group}", Status: http.StatusNoContent,
		Scope: apikey.Sandboxes, Routing: toGroup,
		Summary: "Delete a group with all its sandboxes",
	})
}

func (s groupRoutes) createGroup(ctx context.Context, in *body[*CreateGroup]) (*body[Group], error) {
	created, err := s.Groups.Create(ctx, projectOf(ctx), milliseconds(orZero(in.Body).LeaseMS))
	return reply(describeGroup(created)), err
}

func (s groupRoutes) listGroups(ctx context.Context, _ *empty) (*body[GroupList], error) {
	all := s.Groups.List(projectOf(ctx))
	return reply(GroupList{Groups: api.Map(all, describeGroup)}), nil
}

func (s groupRoutes) getGroup(ctx context.Context, in *InGroup) (*body[Group], error) {
	found, err := s.Groups.Get(projectOf(ctx), in.ID)
	return reply(describeGroup(found)), err
}

func (s groupRoutes) renewGroup(ctx context.Context, in *InGroup) (*body[Group], error) {
	renewed, err := s.Groups.Renew(projectOf(ctx), in.ID)
	return reply(describeGroup(renewed)), err
}

func (s groupRoutes) deleteGroup(ctx context.Context, in *InGroup) (*empty, error) {
	return nil, s.Groups.Delete(projectOf(ctx), in.ID)
}

func describeGroup(g sandbox.Group) Group {
	return Group{ID: g.ID, LeaseMS: g.Lease.Milliseconds(), CreatedAt: g.CreatedAt, ExpiresAt: g.Deadline}
}
