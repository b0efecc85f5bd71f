package native

import (
	"context"
	"net/http"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"ramet/internal/api"
	"ramet/internal/fleet/routing"
	"ramet/internal/project/apikey"
	"ramet/internal/project/events"
)

// Event is a change in the life of a sandbox or a snapshot. It is also the body of a webhook.
// A stream begins with ready, whose id is where it stands, and ends with an error.
type Event struct {
	ID        string     `json:"id,omitempty"`
	Type      string     `json:"type" doc:"sandbox.created, .paused, .resumed, .replaced, .resized, .archived or .ended; snapshot.created, .archived or .deleted; in a stream also ready, keepalive and error"`
	Timestamp time.Time  `json:"timestamp,omitzero"`
	Data      *EventData `json:"data,omitempty"`
	Error     *Error     `json:"error,omitempty"`
}

// EventData says what an event is about, and why it came.
type EventData events.Data

// EventList is one page of events, oldest first.
type EventList struct {
	Events []Event `json:"events"`
	Next   string  `json:"next,omitempty" doc:"Pass this as after to get the next page"`
}

// SomeEvents is the part of a route that selects events.
type SomeEvents struct {
	Sandbox string   `query:"sandbox" maxLength:"63" doc:"An id, or the name of one that has not ended"`
	Types   []string `query:"type,explode"`
	After   string   `query:"after" maxLength:"100" doc:"The id of an event"`
}

type eventRoutes struct{ *server }

// toSandboxInQuery is for a report that a query parameter may limit to one sandbox.
var toSandboxInQuery = routing.Rule{Node: routing.AnyNode, Region: routing.QueryRegion}

func (s eventRoutes) register() {
	register(s, s.listEvents, route{
		ID: "listEvents", Pattern: "GET /events", Status: http.StatusOK,
		Scope: apikey.Read, Routing: toSandboxInQuery,
		Summary: "List the project's events",
	})
	register(s, s.streamEvents, route{
		ID: "streamEvents", Pattern: "GET /events/stream", Status: http.StatusOK,
		Scope: apikey.Read, Routing: toSandboxInQuery,
		Response: eventsResponse[Event],
		Summary:  "Stream the project's events, from now or after one",
	})
}

func (s eventRoutes) queryOf(ctx context.Context, in SomeEvents) (events.Query, error) {
	after, err := events.NumberOf(in.After)
	if err != nil {
		return events.Query{}, err
	}
	return events.Query{Project: projectOf(ctx), SandboxID: s.idOf(ctx, in.Sandbox), Types: in.Types, After: after}, nil
}

type listEventsInput struct {
	SomeEvents
	Limit int `query:"limit" minimum:"1" maximum:"1000" default:"100"`
}

func (s eventRoutes) listEvents(ctx context.Context, in *listEventsInput) (*body[EventList], error) {
	query, err := s.queryOf(ctx, in.SomeEvents)
	if err != nil {
		return nil, err
	}
	query.Limit = in.Limit + 1
	found, err := s.Events.List(ctx, query)
	if err != nil {
		return nil, err
	}
	page, more := api.CutPage(found, in.Limit)
	list := EventList{Events: api.Map(page, describeLifeEvent)}
	if more {
		list.Next = page[in.Limit-1].ID()
	}
	return reply(list), nil
}

func (s eventRoutes) streamEvents(ctx context.Context, in *SomeEvents) (*huma.StreamResponse, error) {
	query, err := s.queryOf(ctx, *in)
	if err != nil {
		return nil, err
	}
	// A list of no events checks the query while an error can still have its own status.
	if _, err := s.Events.List(ctx, query); err != nil {
		return nil, err
	}
	position := in.After
	if position == "" {
		latest, err := s.Events.Latest(ctx)
		if err != nil {
			return nil, err
		}
		query.After = latest.Number
		position = latest.ID()
	}
	return eventStream(func(send func(any) error) {
		if send(Event{ID: position, Type: "ready"}) != nil {
			return
		}
		err := s.Events.Follow(ctx, query, func(e events.Event) error { return send(describeLifeEvent(e)) })
		_ = send(Event{Type: "error", Error: s.publicError(ctx, err)}) // The client may have gone.
	}), nil
}

func describeLifeEvent(e events.Event) Event {
	message := e.Message()
	return Event{ID: message.ID, Type: message.Type, Timestamp: message.Timestamp, Data: (*EventData)(&message.Data)}
}
