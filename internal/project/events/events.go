// Package events owns the record of what has happened to sandboxes and snapshots. It offers that as a list, a stream and webhooks.
//
// The store writes an event, and one delivery for each webhook, in the transaction of the
// change itself. So a crash loses no event, and can only have one delivered twice.
package events

import (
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
	// Name and Labels are those of the sandbox or the snapshot at that time.
	Name           string
	Labels         map[string]string
	Reason, Detail string
}

// Types lists all types of events.
var Types = []string{
	"sandbox.created", "sandbox.paused", "sandbox.resumed", "sandbox.replaced", "sandbox.resized", "sandbox.archived", "sandbox.ended",
	"snapshot.created", "snapshot.archived", "snapshot.deleted",
}

func checkTypes(field string, types []string) error {
	for _, kind := range types {
		if !slices.Contains(Types, kind) {
			return errdefs.Field(field, "%.40q is none of %s", kind, strings.Join(Types, ", "))
		}
	}
	return nil
}

// ID has the event's time besides its number, since a server that is restored from a backup uses numbers again.
func (e Event) ID() string { return fmt.Sprintf("ev%011x%011x", e.Number, e.At.UnixMilli()) }

// NumberOf returns the number in an event's id, or zero for an empty id.
func NumberOf(id string) (int64, error) {
	if id == "" {
		return 0, nil
	}
	invalid := errdefs.Field("after", "%.40q is not the id of an event", id)
	digits, hasPrefix := strings.CutPrefix(id, "ev")
	if !hasPrefix || len(digits) != 22 {
		return 0, invalid
	}
	number, err := strconv.ParseUint(digits[:11], 16, 63)
	if err != nil {
		return 0, invalid
	}
	return int64(number), nil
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
	data := Data{
		Project:    e.Project,
		SandboxID:  e.SandboxID,
		SnapshotID: e.SnapshotID,
		Name:       e.Name,
		Labels:     e.Labels,
		Reason:     e.Reason,
		Detail:     e.Detail,
	}
	return Message{ID: e.ID(), Type: e.Type, Timestamp: e.At, Data: data}
}
