package ramet

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"time"
)

// Event is a change in the life of a sandbox or a snapshot. It is also the body of a webhook.
type Event struct {
	ID string `json:"id"`
	// Type is sandbox.created, .paused, .resumed, .replaced, .resized, .archived or .ended, or snapshot.created, .archived or .deleted.
	Type      string    `json:"type"`
	Timestamp time.Time `json:"timestamp"`
	Data      EventData `json:"data"`
}

// EventData says what an event is about, and why it came.
type EventData struct {
	Project    string            `json:"project"`
	SandboxID  string            `json:"sandbox_id,omitempty"`
	SnapshotID string            `json:"snapshot_id,omitempty"`
	Name       string            `json:"name,omitempty"`
	Labels     map[string]string `json:"labels,omitempty"`
	Reason     string            `json:"reason,omitempty"`
	Detail     string            `json:"detail,omitempty"`
}

// EventFilter selects events. A zero field selects all.
type EventFilter struct {
	Sandbox string
	Types   []string
	// After is the id of an event.
	After string
}

func (f EventFilter) query() url.Values {
	query := queryOf("sandbox", f.Sandbox, "after", f.After)
	query["type"] = f.Types
	return query
}

// Events lists those that the server still has, oldest first.
func (c *Client) Events(ctx context.Context, filter EventFilter) ([]Event, error) {
	return listAll[Event](ctx, c, "/events", "events", filter.query())
}

// EventStream has events as they come. It misses none, even if the server restarts.
type EventStream struct {
	ctx     context.Context
	client  *Client
	filter  EventFilter
	body    io.ReadCloser
	decoder *json.Decoder
	backoff backoff
}

// FollowEvents returns once all later events will be seen. Without After, it begins now.
func (c *Client) FollowEvents(ctx context.Context, filter EventFilter) (*EventStream, error) {
	s := &EventStream{ctx: ctx, client: c, filter: filter}
	if _, err := s.read("ready"); err != nil {
		return nil, err
	}
	return s, nil
}

// Next waits for an event.
func (s *EventStream) Next() (Event, error) { return s.read("") }

// read returns the next event, or a line of the other type.
func (s *EventStream) read(other string) (event Event, err error) {
	for event.Type == "" || event.Type == "keepalive" || (event.Type == "ready" && other != "ready") {
		if err := s.readLine(&event); err != nil {
			if err := s.client.wait(s.ctx, &s.backoff, err); err != nil {
				return Event{}, err
			}
		}
	}
	s.backoff = backoff{}
	return event, nil
}

func (s *EventStream) readLine(event *Event) error {
	if s.body == nil {
		response, err := s.client.once(s.ctx, request{method: http.MethodGet, path: api + "/events/stream", query: s.filter.query()})
		if err != nil {
			return err
		}
		s.body, s.decoder, s.backoff.opened = response.Body, json.NewDecoder(response.Body), time.Now()
	}
	var line struct {
		Event
		Error *Error `json:"error"`
	}
	err := connectionError(s.decoder.Decode(&line))
	if line.Error != nil {
		err = line.Error
	}
	if err != nil {
		s.Close()
		return cmp.Or(s.ctx.Err(), err)
	}
	*event, s.filter.After = line.Event, cmp.Or(line.ID, s.filter.After)
	return nil
}

// Close ends the stream. To interrupt Next, end the context.
func (s *EventStream) Close() {
	if s.body != nil {
		_ = s.body.Close()
		s.body = nil
	}
}

// Webhook is an address that is told of events, as Standard Webhooks has it.
type Webhook struct {
	ID        string    `json:"id"`
	URL       string    `json:"url"`
	Types     []string  `json:"types,omitempty"`
	CreatedAt time.Time `json:"created_at"`
	// Pending events are still to be delivered. Those that were given up wait for RetryWebhook.
	Pending   int    `json:"pending"`
	GivenUp   int    `json:"given_up"`
	LastError string `json:"last_error,omitempty"`
	// Secret verifies signatures, and is only given by CreateWebhook.
	Secret string `json:"secret,omitempty"`
}

// CreateWebhook has the project's events of some types, or with none of all, sent to a URL.
func (c *Client) CreateWebhook(ctx context.Context, address string, types ...string) (Webhook, error) {
	return answerTo[Webhook](ctx, c, request{method: http.MethodPost, path: api + "/webhooks", json: map[string]any{"url": address, "types": append([]string{}, types...)}})
}

// Webhooks lists the project's.
func (c *Client) Webhooks(ctx context.Context) ([]Webhook, error) {
	list, err := answerTo[struct{ Webhooks []Webhook }](ctx, c, request{method: http.MethodGet, path: api + "/webhooks"})
	return list.Webhooks, err
}

// RetryWebhook sends now all that is pending or was given up.
func (c *Client) RetryWebhook(ctx context.Context, id string) error {
	return c.call(ctx, request{method: http.MethodPost, path: api + "/webhooks/" + segment(id) + "/retry", repeatable: true}, nil)
}

// DeleteWebhook also drops what that has not been sent.
func (c *Client) DeleteWebhook(ctx context.Context, id string) error {
	return c.end(ctx, request{method: http.MethodDelete, path: api + "/webhooks/" + segment(id)})
}
