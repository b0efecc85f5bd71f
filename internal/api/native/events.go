package native

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"ramet/internal/events"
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
	record, _ := s.Sandboxes.Get(ctx, caller(ctx).Project, idOrName)
	return cmp.Or(record.ID, idOrName)
}

func (s *server) eventQuery(ctx context.Context, in SomeEvents, limit int) (query events.Query, page []events.Event, err error) {
	query = events.Query{Project: caller(ctx).Project, SandboxID: s.idOf(ctx, in.Sandbox), Types: in.Types, Limit: limit}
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
			list := EventList{Events: describeAll(page[:min(len(page), in.Limit)], describeLifeEvent)}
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
			_ = send(Event{Type: "error", Error: s.refusal(ctx, err)}) // The client may have gone.
		}
	}), err
}

// CreateWebhook is the request to be told of events.
type CreateWebhook struct {
	URL   string   `json:"url" maxLength:"2048" doc:"One that the project's egress rules allow"`
	Types []string `json:"types,omitempty" maxItems:"100" doc:"Default: all"`
}

// Webhook describes an address that is told of events, as Standard Webhooks has it.
type Webhook struct {
	ID        string    `json:"id"`
	URL       string    `json:"url"`
	Types     []string  `json:"types,omitempty"`
	CreatedAt time.Time `json:"created_at"`
	Pending   int       `json:"pending" doc:"Events that are still to be delivered"`
	GivenUp   int       `json:"given_up" doc:"Events that only a retry will deliver"`
	LastError string    `json:"last_error,omitempty" doc:"Why one of those has failed"`
	Secret    string    `json:"secret,omitempty" doc:"To verify signatures with. Given once, when the webhook is made"`
}

// WebhookList is a project's webhooks, oldest first.
type WebhookList struct {
	Webhooks []Webhook `json:"webhooks"`
}

// InWebhook is the part of a route that names a webhook.
type InWebhook struct {
	ID string `path:"webhook"`
}

func describeWebhook(w events.Webhook) Webhook {
	return Webhook{ID: w.ID, URL: w.URL, Types: w.Types, CreatedAt: w.CreatedAt, Pending: w.Pending, GivenUp: w.GivenUp, LastError: w.LastError}
}

func (s *server) registerWebhooks() {
	route(s, operation("createWebhook", http.MethodPost, "/webhooks", http.StatusCreated, "Have the project's events sent to a URL"),
		func(ctx context.Context, in *struct{ Body CreateWebhook }) (*body[Webhook], error) {
			added, secret, err := s.Events.AddWebhook(ctx, caller(ctx).Project, in.Body.URL, in.Body.Types)
			webhook := describeWebhook(added)
			webhook.Secret = secret
			return &body[Webhook]{webhook}, err
		})
	route(s, operation("listWebhooks", http.MethodGet, "/webhooks", http.StatusOK, "List the project's webhooks, and what they have not taken"),
		func(ctx context.Context, _ *struct{}) (*body[WebhookList], error) {
			all, err := s.Events.Webhooks(ctx, caller(ctx).Project)
			return &body[WebhookList]{WebhookList{describeAll(all, describeWebhook)}}, err
		})
	route(s, operation("retryWebhook", http.MethodPost, "/webhooks/{webhook}/retry", http.StatusNoContent, "Send now all that is pending or was given up"),
		func(ctx context.Context, in *InWebhook) (*struct{}, error) {
			return nil, s.Events.RetryWebhook(ctx, caller(ctx).Project, in.ID)
		})
	route(s, operation("deleteWebhook", http.MethodDelete, "/webhooks/{webhook}", http.StatusNoContent, "Delete a webhook"),
		func(ctx context.Context, in *InWebhook) (*struct{}, error) {
			return nil, s.Events.DeleteWebhook(ctx, caller(ctx).Project, in.ID)
		})
}
