package events

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"
	"time"

	"ramet/internal/project/apikey"
	"ramet/internal/sys/errdefs"
)

// Webhook is a URL to which a project's events are sent.
type Webhook struct {
	ID, Project, URL string
	// Types is empty for all types.
	Types []string
	// Sealed is the encrypted secret with which its messages are signed.
	Sealed    []byte
	CreatedAt time.Time
	// KeyID is the API key without which nothing is sent. It is empty for the server's own key.
	KeyID string

	// These describe the events that have not been delivered. A store only reports them.
	Pending, GivenUp int
	LastError        string
}

// MaxWebhooks bounds the webhooks of one project.
const MaxWebhooks = 16

const (
	maxURLBytes = 2048
	// probeTimeout is for the connection with which a new URL is checked.
	probeTimeout = 3 * time.Second
)

// sealContext ties the secret to the URL, so that an edited record signs nothing.
func (w Webhook) sealContext() []byte { return []byte("webhook " + w.ID + " " + w.URL) }

// AddWebhook returns the webhook's secret, which cannot be read again.
func (s *Service) AddWebhook(ctx context.Context, caller apikey.Key, address string, types []string) (_ Webhook, secret string, _ error) {
	if err := checkTypes("types", types); err != nil {
		return Webhook{}, "", err
	}
	if err := s.checkURL(ctx, caller.Project, address); err != nil {
		return Webhook{}, "", err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	others, err := s.config.Store.Webhooks(ctx, caller.Project)
	if err != nil {
		return Webhook{}, "", err
	}
	if len(others) >= MaxWebhooks {
		return Webhook{}, "", errdefs.New(errdefs.LimitReached, "a project has at most %d webhooks", MaxWebhooks)
	}
	w := Webhook{
		ID:        "wh" + strings.ToLower(rand.Text()[:22]),
		Project:   caller.Project,
		URL:       address,
		Types:     slices.Compact(slices.Sorted(slices.Values(types))),
		CreatedAt: time.Now().UTC().Truncate(time.Microsecond),
		KeyID:     caller.ID,
	}
	signingKey := make([]byte, 32)
	_, _ = rand.Read(signingKey) // It never fails.
	w.Sealed = s.config.Vault.Seal(signingKey, w.sealContext())
	if err := s.config.Store.InsertWebhook(context.WithoutCancel(ctx), w); err != nil {
		return Webhook{}, "", err
	}
	s.startSenderLocked(w)
	return w, "whsec_" + base64.StdEncoding.EncodeToString(signingKey), nil
}

var defaultPorts = map[string]string{"http": "80", "https": "443"}

// checkURL refuses a URL that the egress rules close, and accepts one whose server is down. Each delivery checks the rules again.
func (s *Service) checkURL(ctx context.Context, project, address string) error {
	parsed, err := url.Parse(address)
	if err != nil || len(address) > maxURLBytes || parsed.Hostname() == "" || parsed.User != nil || defaultPorts[parsed.Scheme] == "" {
		return errdefs.Field("url", "must be an http or https URL of up to %d bytes, without a user or password", maxURLBytes)
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	port := cmp.Or(parsed.Port(), defaultPorts[parsed.Scheme])
	conn, err := s.config.Transport(project).DialContext(ctx, "tcp", net.JoinHostPort(parsed.Hostname(), port))
	if errdefs.Is(err, errdefs.PermissionDenied) {
		return err
	}
	if err == nil {
		_ = conn.Close()
	}
	return nil
}

// Webhooks returns a project's webhooks, the oldest first. An empty name stands for all projects.
func (s *Service) Webhooks(ctx context.Context, project string) ([]Webhook, error) {
	webhooks, err := s.config.Store.Webhooks(ctx, project)
	if err != nil {
		return nil, err
	}
	for i, w := range webhooks {
		if err := s.checkKey(w); err != nil {
			webhooks[i].LastError = err.Error()
		}
	}
	return webhooks, nil
}

// checkKey fails once a webhook's API key has ended, since the URL may belong to whoever held that key.
func (s *Service) checkKey(w Webhook) error {
	if w.KeyID == "" {
		return nil
	}
	if err := s.config.Keys.Check(apikey.Holder{KeyID: w.KeyID}); err == nil {
		return nil
	}
	return fmt.Errorf("nothing is sent, since its key %s has ended; if the URL is yours, `ramet webhook retry %s` takes it over and sends what has waited", w.KeyID, w.ID)
}

func (s *Service) findWebhook(ctx context.Context, project, id string) (Webhook, error) {
	webhooks, err := s.config.Store.Webhooks(ctx, project)
	if err != nil {
		return Webhook{}, err
	}
	for _, w := range webhooks {
		if w.ID == id {
			return w, nil
		}
	}
	return Webhook{}, errdefs.New(errdefs.NotFound, "there is no webhook %.40q", id)
}

// DeleteWebhook also drops the webhook's pending deliveries.
func (s *Service) DeleteWebhook(ctx context.Context, project, id string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, err := s.findWebhook(ctx, project, id); err != nil {
		return err
	}
	if err := s.config.Store.DeleteWebhook(context.WithoutCancel(ctx), id); err != nil {
		return err
	}
	s.stopSenderLocked(id)
	return nil
}

// RetryWebhook sends at once all that is pending, or was given up. If the webhook's key has ended, the caller's key takes its place.
func (s *Service) RetryWebhook(ctx context.Context, caller apikey.Key, id string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	w, err := s.findWebhook(ctx, caller.Project, id)
	if err != nil {
		return err
	}
	if keyHasEnded := s.checkKey(w) != nil; keyHasEnded {
		if err := s.changeKeyLocked(ctx, w, caller.ID); err != nil {
			return err
		}
	}
	return s.config.Store.RenewDeliveries(ctx, id)
}

func (s *Service) changeKeyLocked(ctx context.Context, w Webhook, keyID string) error {
	if err := s.config.Store.SetWebhookKey(context.WithoutCancel(ctx), w.ID, keyID); err != nil {
		return err
	}
	if s.senders[w.ID] == nil {
		return nil
	}
	w.KeyID = keyID
	s.stopSenderLocked(w.ID)
	s.startSenderLocked(w)
	return nil
}
