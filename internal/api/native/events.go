package native

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"ramet/internal/api"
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

func describeLifeEvent(e events.Event) Event {
	message := e.Message()
	return Event{ID: message.ID, Type: message.Type, Timestamp: message.Timestamp, Data: (*EventData)(&message.Data)}
}

// idOf turns a sandbox's name into its id. An id stays as it is, since its record may be gone.
func (s *server) idOf(ctx context.Context, idOrName string) string {
	if idOrName == "" {
		return ""
	}
	record, _ := s.Sandboxes.Get(ctx, keyOf(ctx).Project, idOrName)
	return cmp.Or(record.ID, idOrName)
}

func (s *server) eventQuery(ctx context.Context, in SomeEvents, limit int) (query events.Query, page []events.Event, err error) {
	query = events.Query{Project: keyOf(ctx).Project, SandboxID: s.idOf(ctx, in.Sandbox), Types: in.Types, Limit: limit}
	if query.After, err = events.NumberOf(in.After); err == nil {
		page, err = s.Events.List(ctx, query)
	}
	return query, page, err
}

func (s *server) registerEvents() {
	route(s, operation("listEvents", http.MethodGet, "/events", http.StatusOK, "List the project's events"),
		func(ctx context.Context, in *struct {
			SomeEvents
			Limit int `query:"limit" minimum:"1" maximum:"1000" default:"100"`
		}) (*body[EventList], error) {
			_, page, err := s.eventQuery(ctx, in.SomeEvents, in.Limit+1)
			list := EventList{Events: api.Map(page[:min(len(page), in.Limit)], describeLifeEvent)}
			if len(page) > in.Limit {
				list.Next = page[in.Limit-1].ID()
			}
			return &body[EventList]{list}, err
		})
	route(s, withEvents[Event](s, operation("streamEvents", http.MethodGet, "/events/stream", http.StatusOK, "Stream the project's events, from now or after one")), s.streamEvents)
}

func (s *server) streamEvents(ctx context.Context, in *SomeEvents) (*huma.StreamResponse, error) {
	query, _, err := s.eventQuery(ctx, *in, 0)
	if err == nil && in.After == "" {
		var latest events.Event
		latest, err = s.Events.Latest(ctx)
		query.After, in.After = latest.Number, latest.ID()
	}
	return eventStream(func(send func(any) error) {
		if send(Event{ID: in.After, Type: "ready"}) == nil {
			err := s.Events.Follow(ctx, query, func(e events.Event) error { return send(describeLifeEvent(e)) })
			_ = send(Event{Type: "error", Error: s.publicError(ctx, err)}) // The client may have gone.
		}
	}), err
}
