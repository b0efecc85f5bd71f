package events

import (
	"bytes"
	"context"
	"encoding/json"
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
	// After an attempt, Failure is empty if the attempt has worked, and DueAt is zero if the delivery is given up.
	Failure string
	DueAt   time.Time
}

// retryDelays are the waits before each further attempt. Together they take about three days.
var retryDelays = []time.Duration{
	time.Second, 5 * time.Second, 30 * time.Second, 2 * time.Minute, 10 * time.Minute, 30 * time.Minute,
	2 * time.Hour, 5 * time.Hour, 12 * time.Hour, 24 * time.Hour, 24 * time.Hour,
}

// MostOverdue is how much longer than usual an event is kept for a webhook, which may be too slow ever to give it up.
const MostOverdue = 7 * 24 * time.Hour

const (
	parallelAttempts = 16
	attemptTimeout   = 15 * time.Second
	// failedRoundDelay keeps a sender from hammering a URL that is down.
	failedRoundDelay = time.Second
	storeErrorDelay  = 10 * time.Second
)

// Deliver starts a sender for each webhook, which goes on with what an earlier server has left. Only the leader calls it.
func (s *Service) Deliver(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	webhooks, err := s.config.Store.Webhooks(ctx, "")
	if err != nil {
		return err
	}
	for _, w := range webhooks {
		s.startSenderLocked(w)
	}
	return nil
}

// StopDelivering stops all senders, since another node has become the leader.
func (s *Service) StopDelivering() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id := range s.senders {
		s.stopSenderLocked(id)
	}
}

// startSenderLocked replaces any sender that the webhook has.
func (s *Service) startSenderLocked(w Webhook) {
	s.stopSenderLocked(w.ID)
	if s.ctx.Err() != nil {
		return
	}
	ctx, cancel := context.WithCancel(s.ctx)
	s.senders[w.ID] = cancel
	s.sending.Go(func() { s.runSender(ctx, w) })
}

func (s *Service) stopSenderLocked(id string) {
	if stop := s.senders[id]; stop != nil {
		stop()
	}
	delete(s.senders, id)
}

func (s *Service) runSender(ctx context.Context, to Webhook) {
	for ctx.Err() == nil {
		err := s.deliverOrWait(ctx, to)
		if err != nil && ctx.Err() == nil {
			s.config.Log.Error("a webhook's deliveries could not be read or recorded", "webhook", to.ID, "error", err)
			s.wait(ctx, nil, time.After(storeErrorDelay))
		}
	}
}

// deliverOrWait makes one round of attempts, or waits until a delivery may be due.
func (s *Service) deliverOrWait(ctx context.Context, to Webhook) error {
	news := s.config.Store.News()
	next, err := s.config.Store.Deliveries(ctx, to.ID, parallelAttempts)
	if err != nil {
		return err
	}
	if len(next) == 0 {
		s.wait(ctx, news, nil)
		return nil
	}
	due := slices.DeleteFunc(slices.Clone(next), func(d Delivery) bool { return time.Until(d.DueAt) > 0 })
	if len(due) == 0 {
		s.wait(ctx, news, time.After(time.Until(next[0].DueAt)))
		return nil
	}
	s.attemptAll(ctx, to, due)
	// This write fails once ctx has ended, so attempts that were cut off do not count.
	if err := s.config.Store.SettleDeliveries(ctx, to.ID, due); err != nil {
		return err
	}
	anyHasWorked := slices.ContainsFunc(due, func(d Delivery) bool { return d.Failure == "" })
	if !anyHasWorked {
		s.wait(ctx, nil, time.After(failedRoundDelay))
	}
	return nil
}

// attemptAll notes each failure in its delivery. It keeps no connection for the next round, by when the egress rules may have changed.
func (s *Service) attemptAll(ctx context.Context, to Webhook, due []Delivery) {
	connections := s.config.Transport(to.Project)
	connections.DisableKeepAlives = true
	var attempts sync.WaitGroup
	for i := range due {
		attempts.Go(func() {
			if err := s.attempt(ctx, connections, to, due[i].Event); err != nil {
				s.noteFailure(to, &due[i], err)
			}
		})
	}
	attempts.Wait()
}

func (s *Service) noteFailure(to Webhook, d *Delivery, err error) {
	d.Failure = fmt.Sprintf("%.300s", err)
	d.Attempts++
	if d.Attempts > len(retryDelays) {
		d.DueAt = time.Time{}
		s.config.Log.Warn("a webhook's delivery is given up", "webhook", to.ID, "event", d.ID(), "error", err)
		return
	}
	delay := retryDelays[d.Attempts-1]
	jitter := rand.N(delay / 10)
	d.DueAt = time.Now().Add(delay + jitter)
}

// attempt sends one event. It follows no redirect.
func (s *Service) attempt(ctx context.Context, connections http.RoundTripper, to Webhook, event Event) error {
	if err := s.checkKey(to); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	request, err := s.newSignedRequest(ctx, to, event)
	if err != nil {
		return err
	}
	response, err := connections.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	_, _ = io.CopyN(io.Discard, response.Body, 4096) // A short answer is read to its end, so that the receiver sees no reset.
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("it answered %d", response.StatusCode)
	}
	return nil
}

func (s *Service) newSignedRequest(ctx context.Context, to Webhook, event Event) (*http.Request, error) {
	signingKey, opened := s.config.Vault.Unseal(to.Sealed, to.sealContext())
	if !opened {
		return nil, errors.New("its secret does not open with this server's key")
	}
	signer, err := standardwebhooks.NewWebhookRaw(signingKey)
	if err != nil {
		return nil, err
	}
	body, _ := json.Marshal(event.Message()) // Plain data always encodes.
	now := time.Now()
	signature, err := signer.Sign(event.ID(), now, body)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, to.URL, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header = http.Header{
		"Content-Type":      {"application/json"},
		"User-Agent":        {"Ramet"},
		"Webhook-Id":        {event.ID()},
		"Webhook-Timestamp": {strconv.FormatInt(now.Unix(), 10)},
		"Webhook-Signature": {signature},
	}
	return request, nil
}
