package native

import (
	"context"
	"net/http"
	"time"

	"ramet/internal/api"
	"ramet/internal/fleet/routing"
	"ramet/internal/project/apikey"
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

// webhookRoutes go to the leader, which delivers the events.
type webhookRoutes struct{ *server }

func (s webhookRoutes) register() {
	register(s, s.createWebhook, route{
		ID: "createWebhook", Pattern: "POST /webhooks", Status: http.StatusCreated,
		Scope: apikey.All, Routing: routing.ToLeader,
		Summary: "Have the project's events sent to a URL",
	})
	register(s, s.listWebhooks, route{
		ID: "listWebhooks", Pattern: "GET /webhooks", Status: http.StatusOK,
		Scope: apikey.All, Routing: routing.ToLeader,
		Summary: "List the project's webhooks, and what they have not taken",
	})
	register(s, s.retryWebhook, route{
		ID: "retryWebhook", Pattern: "POST /webhooks/{webhook}/retry", Status: http.StatusNoContent,
		Scope: apikey.All, Routing: routing.ToLeader,
		Summary: "Send now all that is pending or was given up, and take over a webhook whose key has ended",
	})
	register(s, s.deleteWebhook, route{
		ID: "deleteWebhook", Pattern: "DELETE /webhooks/{webhook}", Status: http.StatusNoContent,
		Scope: apikey.All, Routing: routing.ToLeader,
		Summary: "Delete a webhook",
	})
}

func (s webhookRoutes) createWebhook(ctx context.Context, in *body[CreateWebhook]) (*body[Webhook], error) {
	added, secret, err := s.Events.AddWebhook(ctx, callerOf(ctx).Key, in.Body.URL, in.Body.Types)
	if err != nil {
		return nil, err
	}
	webhook := describeWebhook(added)
	webhook.Secret = secret
	return reply(webhook), nil
}

func (s webhookRoutes) listWebhooks(ctx context.Context, _ *empty) (*body[WebhookList], error) {
	all, err := s.Events.Webhooks(ctx, projectOf(ctx))
	return reply(WebhookList{Webhooks: api.Map(all, describeWebhook)}), err
}

func (s webhookRoutes) retryWebhook(ctx context.Context, in *InWebhook) (*empty, error) {
	return nil, s.Events.RetryWebhook(ctx, callerOf(ctx).Key, in.ID)
}

func (s webhookRoutes) deleteWebhook(ctx context.Context, in *InWebhook) (*empty, error) {
	return nil, s.Events.DeleteWebhook(ctx, projectOf(ctx), in.ID)
}

func describeWebhook(w events.Webhook) Webhook {
	return Webhook{ID: w.ID, URL: w.URL, Types: w.Types, CreatedAt: w.CreatedAt, Pending: w.Pending, GivenUp: w.GivenUp, LastError: w.LastError}
}
