package registry

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"ramet/internal/sys/errdefs"
)

// throttledTransport carries every request of a client, also those for a token and those after a redirect.
// It bounds how many are open, and turns each failure that may pass into a transientError.
type throttledTransport struct {
	inner    http.RoundTripper
	throttle *throttle
	stall    time.Duration
}

// RoundTrip implements http.RoundTripper.
func (t *throttledTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	select {
	case t.throttle.requests <- struct{}{}:
	case <-request.Context().Done():
		return nil, context.Cause(request.Context())
	}
	ctx, cancel := context.WithCancelCause(request.Context())
	finish := sync.OnceFunc(func() {
		cancel(nil)
		<-t.throttle.requests
	})
	host := request.URL.Host
	response, err := t.inner.RoundTrip(request.WithContext(ctx))
	if err != nil {
		finish()
		return nil, t.explain(host, err)
	}
	t.throttle.hasAnswered.Store(true)
	response.Body = &watchedBody{inner: response.Body, host: host, stall: t.stall, cancel: cancel, finish: finish}
	remaining, hasQuota := remainingPulls(response.Header)
	if hasQuota {
		t.throttle.isQuotaUsedUp.Store(remaining == 0)
	}
	if !mayPass(response.StatusCode) {
		return response, nil
	}

	defer response.Body.Close()
	isRateLimit := response.StatusCode == http.StatusTooManyRequests
	wait := retryAfter(response.Header, time.Now())
	if isRateLimit && hasQuota && remaining == 0 && wait == 0 {
		return nil, errQuotaUsedUp(host)
	}
	return nil, &transientError{cause: &statusError{host: host, status: response.StatusCode}, isRateLimit: isRateLimit, retryAfter: wait}
}

func mayPass(status int) bool {
	switch status {
	case http.StatusRequestTimeout, http.StatusTooManyRequests:
		return true
	case http.StatusNotImplemented, http.StatusHTTPVersionNotSupported:
		return false
	}
	return status >= http.StatusInternalServerError
}

// explain classifies a request that got no response.
func (t *throttledTransport) explain(host string, err error) error {
	_, isClassified := errors.AsType[*errdefs.Error](err)
	_, isUntrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, isNotTLS := errors.AsType[tls.RecordHeaderError](err)
	if isClassified || isUntrusted || isNotTLS {
		return err
	}
	cause := fmt.Errorf("%.200s does not answer: %w", host, err)
	isCutOff := errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.ECONNRESET)
	if isCutOff || t.throttle.hasAnswered.Load() {
		return &transientError{cause: cause}
	}
	return unavailable("%v", cause) // The name may be mistyped, and then the user wants to know at once.
}

// watchedBody ends a response that stalls.
type watchedBody struct {
	inner  io.ReadCloser
	host   string
	stall  time.Duration
	cancel context.CancelCauseFunc
	finish func()
}

func (b *watchedBody) Read(p []byte) (int, error) {
	timeout := time.AfterFunc(b.stall, func() { b.cancel(fmt.Errorf("nothing came for %v", b.stall)) })
	defer timeout.Stop()
	n, err := b.inner.Read(p)
	if err != nil && err != io.EOF {
		return n, &transientError{cause: fmt.Errorf("the answer of %.200s broke off: %w", b.host, err)}
	}
	return n, err
}

func (b *watchedBody) Close() error {
	defer b.finish()
	return b.inner.Close()
}

// retryAfter returns zero if the header is missing, wrong or in the past.
func retryAfter(header http.Header, now time.Time) time.Duration {
	value := header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(value, 10, 32); err == nil {
		return time.Duration(seconds) * time.Second
	}
	at, err := http.ParseTime(value)
	if err != nil {
		return 0
	}
	// The registry's clock may differ from ours.
	if theirs, err := http.ParseTime(header.Get("Date")); err == nil {
		now = theirs
	}
	return max(at.Sub(now), 0)
}

// remainingPulls reads Docker Hub's header, which has a value such as "76;w=21600".
func remainingPulls(header http.Header) (_ uint64, found bool) {
	count, _, _ := strings.Cut(header.Get("RateLimit-Remaining"), ";")
	remaining, err := strconv.ParseUint(strings.TrimSpace(count), 10, 64)
	return remaining, err == nil
}
