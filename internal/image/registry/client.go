// Package registry reads images from OCI registries. It retries what may pass, resumes a blob that was cut off,
// and stays within a registry's rate limit. The handshake for a token is left to go-containerregistry.
//
// A registry is untrusted: every answer has a limit, and whatever has a digest is checked against it.
package registry

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"sync"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
)

const (
	maxAttempts = 5
	// maxMirrorAttempts is low, since the registry itself is still there to be asked.
	maxMirrorAttempts = 2
	// maxWait is the longest that a request waits for a rate limit.
	maxWait = time.Minute
)

// timing has the durations that tests shorten.
type timing struct {
	// firstDelay comes before the second attempt, and each later delay is twice as long.
	firstDelay time.Duration
	// stall is how long one read of an answer may take.
	stall time.Duration
}

var defaultTiming = timing{firstDelay: 500 * time.Millisecond, stall: 2 * time.Minute}

// Options say what a Client reads, and for whom.
type Options struct {
	Project    string
	Repository name.Repository
	Login      authn.AuthConfig
	// Transport decides which hosts can be reached, also after a redirect.
	Transport *http.Transport
	IsMirror  bool
	// Notify is told of each wait, in a sentence for the user. It may be called from several goroutines.
	Notify func(text string)
}

// Client reads from one repository. Its failures are of the type *Error.
type Client struct {
	options  Options
	timing   timing
	throttle *throttle
	release  func()

	// mu is held throughout the handshake.
	mu         sync.Mutex
	authorized *http.Client
}

// NewClient asks the registry nothing yet. The caller closes the client.
func (l *Limiter) NewClient(options Options) *Client {
	key := throttleKey{registry: options.Repository.RegistryStr(), user: options.Login.Username}
	shared, release := l.acquire(options.Project, key)
	return &Client{options: options, timing: defaultTiming, throttle: shared, release: release}
}

// Close frees the client's connections.
func (c *Client) Close() {
	c.options.Transport.CloseIdleConnections()
	c.release()
}

func (c *Client) host() string { return c.options.Repository.RegistryStr() }

// url takes "manifests" or "blobs", and a tag or a digest.
func (c *Client) url(kind, identifier string) string {
	repository := c.options.Repository
	return fmt.Sprintf("%s://%s/v2/%s/%s/%s", repository.Scheme(), c.host(), repository.RepositoryStr(), kind, identifier)
}

// authorize returns a client that sends the login or its token to the registry, and to no other host.
func (c *Client) authorize(ctx context.Context) (*http.Client, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.authorized != nil {
		return c.authorized, nil
	}
	login := authn.Anonymous
	if c.options.Login != (authn.AuthConfig{}) {
		login = authn.FromConfig(c.options.Login)
	}
	repository := c.options.Repository
	inner := &throttledTransport{inner: c.options.Transport, throttle: c.throttle, stall: c.timing.stall}
	scopes := []string{repository.Scope(transport.PullScope)}
	authorized, err := transport.NewWithContext(ctx, repository.Registry, login, inner, scopes)
	if err != nil {
		return nil, err
	}
	c.authorized = &http.Client{Transport: authorized}
	return c.authorized, nil
}

// send makes one attempt. It returns a response only if that has the status 200 or 206.
func (c *Client) send(ctx context.Context, method, url string, header http.Header) (*http.Response, error) {
	client, err := c.authorize(ctx)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, method, url, nil)
	if err != nil {
		return nil, err
	}
	request.Header = header
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode == http.StatusOK || response.StatusCode == http.StatusPartialContent {
		return response, nil
	}
	defer response.Body.Close()
	if response.Request.URL.Host != c.host() {
		// The caller may be unable to reach that host, and so must not read what it says.
		return nil, &statusError{host: response.Request.URL.Host, status: response.StatusCode}
	}
	return nil, transport.CheckError(response)
}

// backoff counts the attempts of one request that have failed in a row.
type backoff struct {
	client   *Client
	failures int
}

// wait returns nil once it is time for another attempt, and otherwise the request's final error.
func (b *backoff) wait(ctx context.Context, failure error) error {
	c := b.client
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	transient, isTransient := errors.AsType[*transientError](failure)
	if !isTransient {
		return classify(failure)
	}
	b.failures++
	delay := c.timing.firstDelay << (b.failures - 1)
	delay -= rand.N(delay / 2) // Requests that have failed together must not come back together.
	delay = max(delay, transient.retryAfter)
	if transient.isRateLimit {
		c.throttle.holdFor(delay)
	}
	if b.failures >= c.maxAttempts() || delay > maxWait {
		return c.giveUp(transient, delay)
	}
	c.options.Notify(fmt.Sprintf("%v; trying again in %v", transient, delay.Round(100*time.Millisecond)))
	return sleep(ctx, delay)
}

func (c *Client) maxAttempts() int {
	if c.options.IsMirror {
		return maxMirrorAttempts
	}
	return maxAttempts
}

func (c *Client) giveUp(last *transientError, delay time.Duration) *Error {
	if last.isRateLimit {
		return errRateLimited(c.host(), delay)
	}
	c.throttle.hasAnswered.Store(false) // The next images of a list need not wait for a registry that stays away.
	return unavailable("%v", last)
}

func sleep(ctx context.Context, duration time.Duration) error {
	if duration <= 0 {
		return nil
	}
	select {
	case <-time.After(duration):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
