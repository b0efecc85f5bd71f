package events

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
)

// Delivery is an event on its way to a webhook.
type Delivery struct {
	Event
	Attempts int
	// After an attempt, Failure is empty if that has worked, and DueAt is zero if there will be no other.
	Failure string
	DueAt   time.Time
}

// waits are those before each further attempt: about three days together.
var waits = []time.Duration{
	time.Second, 5 * time.Second, 30 * time.Second, 2 * time.Minute, 10 * time.Minute, 30 * time.Minute,
	2 * time.Hour, 5 * time.Hour, 12 * time.Hour, 24 * time.Hour, 24 * time.Hour,
}

// MostOverdue is how long beyond its time an event is kept for a webhook, which may be too slow ever to give it up.
const MostOverdue = 7 * 24 * time.Hour

const (
	atOnce         = 16
	attemptTimeout = 15 * time.Second
)

func (s *Service) deliverAll(ctx context.Context, to Webhook) {
	for {
		news := s.config.Store.News()
		next, err := s.config.Store.Deliveries(ctx, to.ID, atOnce)
		due := slices.DeleteFunc(slices.Clone(next), func(d Delivery) bool { return time.Until(d.DueAt) > 0 })
		var later <-chan time.Time
		if len(due) > 0 {
			s.attemptAll(ctx, to, due)
			// After the end of ctx this fails, so attempts that were cut off do not count.
			if err = s.config.Store.SettleDeliveries(ctx, to.ID, due); err == nil && slices.ContainsFunc(due, func(d Delivery) bool { return d.Failure == "" }) {
				continue
			}
			news, later = nil, time.After(time.Second) // An address that is down is not hammered.
		} else if len(next) > 0 {
			later = time.After(time.Until(next[0].DueAt))
		}
		if err != nil && ctx.Err() == nil {
			s.config.Log.Error("a webhook's deliveries could not be read or recorded", "webhook", to.ID, "error", err)
			news, later = nil, time.After(10*time.Second)
		}
		if !s.await(ctx, news, later) {
			return
		}
	}
}

// attemptAll keeps no connection for the next round, by when the egress rules may have changed.
func (s *Service) attemptAll(ctx context.Context, to Webhook, due []Delivery) {
	transport := s.config.Transport(to.Project)
	transport.DisableKeepAlives = true
	var attempts sync.WaitGroup
	for i := range due {
		attempts.Go(func() {
			d := &due[i]
			if err := s.attempt(ctx, transport, to, d.Event); err != nil {
				if d.Failure, d.DueAt = fmt.Sprintf("%.300s", err), (time.Time{}); d.Attempts < len(waits) {
					d.DueAt = time.Now().Add(waits[d.Attempts] + rand.N(waits[d.Attempts]/10))
				} else {
					s.config.Log.Warn("a webhook's delivery is given up", "webhook", to.ID, "event", d.ID(), "error", err)
				}
				d.Attempts++
			}
		})
	}
	attempts.Wait()
}

// attempt follows no redirect.
func (s *Service) attempt(ctx context.Context, transport *http.Transport, to Webhook, event Event) error {
	if err := s.checkKey(to); err != nil {
		return err
	}
	key, opened := s.config.Vault.Unseal(to.Sealed, to.place())
	if !opened {
		return errors.New("its secret does not open with this server's key")
	}
	signer, err := standardwebhooks.NewWebhookRaw(key)
	if err != nil {
		return err
	}
	now, body := time.Now(), event.encode()
	signature, err := signer.Sign(event.ID(), now, body)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, to.URL, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header = http.Header{
		"Content-Type": {"application/json"}, "User-Agent": {"Ramet"},
		"Webhook-Id": {event.ID()}, "Webhook-Timestamp": {strconv.FormatInt(now.Unix(), 10)}, "Webhook-Signature": {signature},
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if _, _ = io.CopyN(io.Discard, response.Body, 4096); response.StatusCode/100 != 2 {
		return fmt.Errorf("it answered %d", response.StatusCode)
	}
	return nil
}
