package events

import (
	"context"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"ramet/internal/project/apikey"
	"ramet/internal/project/secrets"
	"ramet/internal/sys/errdefs"
)

// Query selects a project's events, the oldest first. Each other field selects all if it is zero.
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

	// These three writes survive a power cut.
	InsertWebhook(ctx context.Context, webhook Webhook) error
	SetWebhookKey(ctx context.Context, id, keyID string) error
	DeleteWebhook(ctx context.Context, id string) error
	// Webhooks returns a project's webhooks, or those of all projects for an empty name.
	Webhooks(ctx context.Context, project string) ([]Webhook, error)

	// Deliveries returns the deliveries that are due first, whether or not their time has come.
	Deliveries(ctx context.Context, webhookID string, limit int) ([]Delivery, error)
	// SettleDeliveries records the results of some attempts.
	SettleDeliveries(ctx context.Context, webhookID string, tried []Delivery) error
	// RenewDeliveries makes all of a webhook's deliveries due now, even those that were given up.
	RenewDeliveries(ctx context.Context, webhookID string) error
}

// Config is what a Service is made from.
type Config struct {
	Store Store
	Vault *secrets.Vault
	Keys  *apikey.KeyStore
	// Transport reaches only what a project's egress rules allow.
	Transport func(project string, trustedHosts ...string) *http.Transport
	Log       *slog.Logger
}

// Service lists, streams and delivers events.
type Service struct {
	config  Config
	ctx     context.Context
	cancel  context.CancelFunc
	sending sync.WaitGroup

	// mu is held throughout each change to the webhooks.
	mu sync.Mutex
	// senders has the function that stops each webhook's sender, by the webhook's id.
	senders map[string]context.CancelFunc
}

// New returns a service whose streams and deliveries end with ctx.
func New(ctx context.Context, config Config) *Service {
	s := &Service{config: config, senders: make(map[string]context.CancelFunc)}
	s.ctx, s.cancel = context.WithCancel(ctx)
	return s
}

// Close cuts off the deliveries in progress, which the next server repeats.
func (s *Service) Close() {
	s.mu.Lock()
	s.cancel()
	s.mu.Unlock()
	s.sending.Wait()
}

// List returns a page of events.
func (s *Service) List(ctx context.Context, query Query) ([]Event, error) {
	if err := checkTypes("type", query.Types); err != nil {
		return nil, err
	}
	return s.config.Store.Events(ctx, query)
}

// Latest returns an event that has only the number of the last one.
func (s *Service) Latest(ctx context.Context) (Event, error) {
	number, err := s.config.Store.LastEvent(ctx)
	return Event{Number: number, At: time.UnixMilli(0)}, err
}

const followPageSize = 500

// Follow passes events to send as they come, until send fails, or ctx or the service ends.
func (s *Service) Follow(ctx context.Context, query Query, send func(Event) error) error {
	query.Limit = followPageSize
	for {
		news := s.config.Store.News()
		last, err := s.config.Store.LastEvent(ctx)
		if err != nil {
			return err
		}
		query.After = min(query.After, last) // The caller's number may be from before a restore.
		page, err := s.List(ctx, query)
		if err != nil {
			return err
		}
		for _, event := range page {
			if err := send(event); err != nil {
				return err
			}
			query.After = event.Number
		}
		if len(page) == query.Limit {
			continue
		}
		query.After = max(query.After, last) // No other event up to the last one matches.
		if !s.wait(ctx, news, nil) {
			return errdefs.New(errdefs.Stopping, "the server is stopping")
		}
	}
}

// batchDelay lets new events gather, so that many followers do not slow creates down.
const batchDelay = 20 * time.Millisecond

// wait waits for news or a timer, either of which may be nil. It reports whether to go on.
func (s *Service) wait(ctx context.Context, news <-chan struct{}, timer <-chan time.Time) bool {
	select {
	case <-news:
		time.Sleep(batchDelay)
	case <-timer:
	case <-ctx.Done():
	case <-s.ctx.Done():
	}
	return ctx.Err() == nil && s.ctx.Err() == nil
}
