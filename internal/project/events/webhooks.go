package events

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"ramet/internal/project/apikey"
	"ramet/internal/project/secrets"
	"ramet/internal/sys/errdefs"
)

// Webhook is an address that is told a project's events.
type Webhook struct {
	ID, Project, URL string
	// Types is empty for all.
	Types     []string
	Sealed    []byte
	CreatedAt time.Time
	// KeyID is that of the key without which nothing is sent. It is empty for the server's own.
	KeyID string

	// A store only reports these, of the events that have not been delivered.
	Pending, GivenUp int
	LastError        string
}

// MaxWebhooks bounds a project's.
const MaxWebhooks = 16

// Config is what a Service is made from.
type Config struct {
	Store Store
	Vault *secrets.Vault
	Keys  *apikey.KeyStore
	// Transport reaches only what a project's egress rules allow.
	Transport func(project string, trustedHosts ...string) *http.Transport
	Log       *slog.Logger
}

// Service delivers events.
type Service struct {
	config  Config
	ctx     context.Context
	cancel  context.CancelFunc
	sending sync.WaitGroup

	// mu is held while webhooks are added or removed.
	mu      sync.Mutex
	senders map[string]context.CancelFunc
}

// New returns one whose streams and deliveries end with ctx.
func New(ctx context.Context, config Config) *Service {
	s := &Service{config: config, senders: make(map[string]context.CancelFunc)}
	s.ctx, s.cancel = context.WithCancel(ctx)
	return s
}

// Deliver goes on with what an earlier server has left. In a fleet, one node delivers all.
func (s *Service) Deliver(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	webhooks, err := s.config.Store.Webhooks(ctx, "")
	for _, webhook := range webhooks {
		s.startLocked(webhook)
	}
	return err
}

// StopDelivering leaves that to another node.
func (s *Service) StopDelivering() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, stop := range s.senders {
		stop()
	}
	clear(s.senders)
}

// Close cuts off the deliveries in progress, which the next server repeats.
func (s *Service) Close() {
	s.mu.Lock()
	s.cancel()
	s.mu.Unlock()
	s.sending.Wait()
}

func (s *Service) startLocked(webhook Webhook) {
	ctx, cancel := context.WithCancel(s.ctx)
	if s.senders[webhook.ID] = cancel; ctx.Err() == nil {
		s.sending.Go(func() { s.deliverAll(ctx, webhook) })
	}
}

// place ties the secret to the address, so that an edited record signs nothing.
func (w Webhook) place() []byte { return []byte("webhook " + w.ID + " " + w.URL) }

// AddWebhook returns the secret, which cannot be read again.
func (s *Service) AddWebhook(ctx context.Context, caller apikey.Key, address string, types []string) (_ Webhook, secret string, err error) {
	project := caller.Project
	if err := cmp.Or(checkTypes("types", types), s.checkAddress(ctx, project, address)); err != nil {
		return Webhook{}, "", err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if others, err := s.Webhooks(ctx, project); err != nil {
		return Webhook{}, "", err
	} else if len(others) >= MaxWebhooks {
		return Webhook{}, "", errdefs.New(errdefs.LimitReached, "a project has at most %d webhooks", MaxWebhooks)
	}
	key := make([]byte, 32)
	_, _ = rand.Read(key) // It never fails.
	w := Webhook{
		ID: "wh" + strings.ToLower(rand.Text()[:22]), Project: project, URL: address, KeyID: caller.ID,
		Types: slices.Compact(slices.Sorted(slices.Values(types))), CreatedAt: time.Now().UTC().Truncate(time.Microsecond),
	}
	w.Sealed = s.config.Vault.Seal(key, w.place())
	if err := s.config.Store.InsertWebhook(context.WithoutCancel(ctx), w); err != nil {
		return Webhook{}, "", err
	}
	s.startLocked(w)
	return w, "whsec_" + base64.StdEncoding.EncodeToString(key), nil
}

// checkAddress takes one that is down. Each delivery checks the rules again.
func (s *Service) checkAddress(ctx context.Context, project, address string) error {
	parsed, err := url.Parse(address)
	if err != nil || len(address) > 2048 || parsed.Hostname() == "" || parsed.User != nil || (parsed.Scheme != "http" && parsed.Scheme != "https") {
		return errdefs.Field("url", "must be an http or https URL of up to 2048 bytes, without a user or password")
	}
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	port := cmp.Or(parsed.Port(), map[string]string{"http": "80", "https": "443"}[parsed.Scheme])
	conn, err := s.config.Transport(project).DialContext(ctx, "tcp", net.JoinHostPort(parsed.Hostname(), port))
	if errdefs.Is(err, errdefs.PermissionDenied) {
		return err
	} else if err == nil {
		_ = conn.Close()
	}
	return nil
}

// Webhooks returns a project's, oldest first, or with none those of all.
func (s *Service) Webhooks(ctx context.Context, project string) ([]Webhook, error) {
	all, err := s.config.Store.Webhooks(ctx, project)
	for i := range all {
		if stopped := s.checkKey(all[i]); stopped != nil {
			all[i].LastError = stopped.Error()
		}
	}
	return all, err
}

// checkKey fails once a webhook's key has ended, since its address may be that key's holder's.
func (s *Service) checkKey(w Webhook) error {
	if w.KeyID == "" || s.config.Keys.Check(apikey.Holder{KeyID: w.KeyID}) == nil {
		return nil
	}
	return fmt.Errorf("nothing is sent, since its key %s has ended; if the URL is yours, `ramet webhook retry %s` takes it over and sends what has waited", w.KeyID, w.ID)
}

func (s *Service) find(ctx context.Context, project, id string) (Webhook, error) {
	all, err := s.config.Store.Webhooks(ctx, project)
	if err != nil {
		return Webhook{}, err
	}
	i := slices.IndexFunc(all, func(w Webhook) bool { return w.ID == id })
	if i < 0 {
		return Webhook{}, errdefs.New(errdefs.NotFound, "there is no webhook %.40q", id)
	}
	return all[i], nil
}

// DeleteWebhook also drops what it has not been sent.
func (s *Service) DeleteWebhook(ctx context.Context, project, id string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, err := s.find(ctx, project, id); err != nil {
		return err
	} else if err := s.config.Store.DeleteWebhook(context.WithoutCancel(ctx), id); err != nil {
		return err
	}
	if stop := s.senders[id]; stop != nil {
		stop()
	}
	delete(s.senders, id)
	return nil
}

// RetryWebhook sends now all that is waiting, or was given up. The caller takes over one whose key has ended.
func (s *Service) RetryWebhook(ctx context.Context, caller apikey.Key, id string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	w, err := s.find(ctx, caller.Project, id)
	if err != nil {
		return err
	}
	if s.checkKey(w) != nil {
		w.KeyID = caller.ID
		if err := s.config.Store.SetWebhookKey(context.WithoutCancel(ctx), id, w.KeyID); err != nil {
			return err
		}
		if stop := s.senders[id]; stop != nil {
			stop()
			s.startLocked(w)
		}
	}
	return s.config.Store.RenewDeliveries(ctx, id)
}
