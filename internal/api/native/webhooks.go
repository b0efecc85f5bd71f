package native

import (
	"context"
	"net/http"
	"time"

	"ramet/internal/api"
	"ramet/internal/project/events"
)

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
	LastError string    `json:"last_error,omitempty" doc:"Why one of those has failed, or that its key has ended"`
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
			added, secret, err := s.Events.AddWebhook(ctx, keyOf(ctx), in.Body.URL, in.Body.Types)
			webhook := describeWebhook(added)
			webhook.Secret = secret
			return &body[Webhook]{webhook}, err
		})
	route(s, operation("listWebhooks", http.MethodGet, "/webhooks", http.StatusOK, "List the project's webhooks, and what they have not taken"),
		func(ctx context.Context, _ *struct{}) (*body[WebhookList], error) {
			all, err := s.Events.Webhooks(ctx, keyOf(ctx).Project)
			return &body[WebhookList]{WebhookList{api.Map(all, describeWebhook)}}, err
		})
	route(s, operation("retryWebhook", http.MethodPost, "/webhooks/{webhook}/retry", http.StatusNoContent, "Send now all that is pending or was given up, and take over a webhook whose key has ended"),
		func(ctx context.Context, in *InWebhook) (*struct{}, error) {
			return nil, s.Events.RetryWebhook(ctx, keyOf(ctx), in.ID)
		})
	route(s, operation("deleteWebhook", http.MethodDelete, "/webhooks/{webhook}", http.StatusNoContent, "Delete a webhook"),
		func(ctx context.Context, in *InWebhook) (*struct{}, error) {
			return nil, s.Events.DeleteWebhook(ctx, keyOf(ctx).Project, in.ID)
		})
}
