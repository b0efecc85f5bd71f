package native

import (
	"context"
	"net/http"
	"time"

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

func describeGroup(g sandbox.Group) Group {
	return Group{g.ID, g.Lease.Milliseconds(), g.CreatedAt, g.Deadline}
}

func describedGroup(g sandbox.Group, err error) (*body[Group], error) {
	return &body[Group]{describeGroup(g)}, err
}

func (s *server) registerGroups() {
	route(s, operation("createGroup", http.MethodPost, "/groups", http.StatusCreated, "Make a group, whose sandboxes live only while its lease is renewed"),
		func(ctx context.Context, in *struct{ Body *CreateGroup }) (*body[Group], error) {
			return describedGroup(s.Sandboxes.CreateGroup(ctx, keyOf(ctx).Project, time.Duration(orZero(in.Body).LeaseMS)*time.Millisecond))
		})
	route(s, operation("listGroups", http.MethodGet, "/groups", http.StatusOK, "List the project's groups"),
		func(ctx context.Context, _ *struct{}) (*body[GroupList], error) {
			list := GroupList{Groups: []Group{}}
			for _, group := range s.Sandboxes.Groups(keyOf(ctx).Project) {
				list.Groups = append(list.Groups, describeGroup(group))
			}
			return &body[GroupList]{list}, nil
		})
	route(s, operation("getGroup", http.MethodGet, "/groups/{group}", http.StatusOK, "Describe a group"),
		func(ctx context.Context, in *InGroup) (*body[Group], error) {
			return describedGroup(s.Sandboxes.Group(keyOf(ctx).Project, in.ID))
		})
	route(s, operation("renewGroup", http.MethodPost, "/groups/{group}/renew", http.StatusOK, "Start a group's lease anew"),
		func(ctx context.Context, in *InGroup) (*body[Group], error) {
			return describedGroup(s.Sandboxes.RenewGroup(keyOf(ctx).Project, in.ID))
		})
	route(s, operation("deleteGroup", http.MethodDelete, "/groups/{group}", http.StatusNoContent, "Delete a group with all its sandboxes"),
		func(ctx context.Context, in *InGroup) (*struct{}, error) {
			return nil, s.Sandboxes.DeleteGroup(keyOf(ctx).Project, in.ID)
		})
}
