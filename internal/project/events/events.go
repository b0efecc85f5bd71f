// Package events tells what has happened to sandboxes and snapshots, as a list, a stream and webhooks.
//
// The store writes an event, and one delivery for each webhook, in the transaction of the
// change itself. So a crash loses none, and may only have one delivered twice.
package events

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"ramet/internal/sys/errdefs"
)

// Event is one change.
type Event struct {
	Number                int64
	At                    time.Time
	Project, Type         string
	SandboxID, SnapshotID string
	// Name and Labels are those of the sandbox or snapshot at that time.
	Name           string
	Labels         map[string]string
	Reason, Detail string
}

// Types are all that there are.
var Types = []string{
	"sandbox.created", "sandbox.paused", "sandbox.resumed", "sandbox.replaced", "sandbox.resized", "sandbox.archived", "sandbox.ended",
	"snapshot.created", "snapshot.archived", "snapshot.deleted",
}

// ID has the time too, since a restored server uses numbers again.
func (e Event) ID() string { return fmt.Sprintf("ev%011x%011x", e.Number, e.At.UnixMilli()) }

// NumberOf reads an id. That of no id is zero.
func NumberOf(id string) (int64, error) {
	if id == "" {
		return 0, nil
	} else if digits, found := strings.CutPrefix(id, "ev"); found && len(digits) == 22 {
		if number, err := strconv.ParseUint(digits[:11], 16, 63); err == nil {
			return int64(number), nil
		}
	}
	return 0, errdefs.Field("after", "%.40q is not the id of an event", id)
}

// Message is an event as it is sent, in the form that Standard Webhooks suggests.
type Message struct {
	ID        string    `json:"id"`
	Type      string    `json:"type"`
	Timestamp time.Time `json:"timestamp"`
	Data      Data      `json:"data"`
}

// Data says what an event is about, and why it came.
type Data struct {
	Project    string            `json:"project"`
	SandboxID  string            `json:"sandbox_id,omitempty"`
	SnapshotID string            `json:"snapshot_id,omitempty"`
	Name       string            `json:"name,omitempty"`
	Labels     map[string]string `json:"labels,omitempty"`
	Reason     string            `json:"reason,omitempty"`
	Detail     string            `json:"detail,omitempty"`
}

// Message returns what is sent of the event.
func (e Event) Message() Message {
	return Message{e.ID(), e.Type, e.At, Data{e.Project, e.SandboxID, e.SnapshotID, e.Name, e.Labels, e.Reason, e.Detail}}
}

func (e Event) encode() []byte {
	encoded, _ := json.Marshal(e.Message()) // Plain data always encodes.
	return encoded
}

// Query selects a project's events, oldest first. Its other fields select all if they are zero.
type Query struct {
	Project, SandboxID string
	Types              []string
	After              int64
	Limit              int
}

// Store keeps events, webhooks and deliveries.
type Store interface {
	Events(ctx context.Context, query Query) ([]Event, error)
	LastEvent(ctx context.Context) (number int64, err error)
	// News returns a channel that is closed once there may be a new event or delivery.
	News() <-chan struct{}

	// These three survive a power cut.
	InsertWebhook(ctx context.Context, webhook Webhook) error
	SetWebhookKey(ctx context.Context, id, keyID string) error
	DeleteWebhook(ctx context.Context, id string) error
	// Webhooks returns a project's, or with none all.
	Webhooks(ctx context.Context, project string) ([]Webhook, error)
	// Deliveries returns those that are due first, whether or not that time has come.
	Deliveries(ctx context.Context, webhookID string, limit int) ([]Delivery, error)
	SettleDeliveries(ctx context.Context, webhookID string, tried []Delivery) error
	// RenewDeliveries makes all of a webhook's due now, even those that were given up.
	RenewDeliveries(ctx context.Context, webhookID string) error
}

func checkTypes(field string, types []string) error {
	for _, kind := range types {
		if !slices.Contains(Types, kind) {
			return errdefs.Field(field, "%.40q is none of %s", kind, strings.Join(Types, ", "))
		}
	}
	return nil
}

// List returns a page.
func (s *Service) List(ctx context.Context, query Query) ([]Event, error) {
	if err := checkTypes("type", query.Types); err != nil {
		return nil, err
	}
	return s.config.Store.Events(ctx, query)
}

// Latest returns an event with only the number of the last one.
func (s *Service) Latest(ctx context.Context) (Event, error) {
	number, err := s.config.Store.LastEvent(ctx)
	return Event{Number: number, At: time.UnixMilli(0)}, err
}

// Follow sends events as they come, until that fails or ctx or the service ends.
func (s *Service) Follow(ctx context.Context, query Query, send func(Event) error) error {
	for query.Limit = 500; ; {
		news := s.config.Store.News()
		last, err := s.config.Store.LastEvent(ctx)
		if err != nil {
			return err
		}
		query.After = min(query.After, last) // It may be from before a restore.
		page, err := s.List(ctx, query)
		for i := 0; err == nil && i < len(page); i++ {
			query.After, err = page[i].Number, send(page[i])
		}
		if err != nil {
			return err
		} else if len(page) == query.Limit {
			continue
		}
		query.After = max(query.After, last)
		if !s.await(ctx, news, nil) {
			return errdefs.New(errdefs.Stopping, "the server is stopping")
		}
	}
}

// await reports whether to go on. It lets news gather, so that many followers do not slow creates down.
func (s *Service) await(ctx context.Context, news <-chan struct{}, due <-chan time.Time) bool {
	select {
	case <-news:
		time.Sleep(20 * time.Millisecond)
	case <-due:
	case <-ctx.Done():
	case <-s.ctx.Done():
	}
	return ctx.Err() == nil && s.ctx.Err() == nil
}
