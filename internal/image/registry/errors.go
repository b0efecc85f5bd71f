package registry

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"ramet/internal/sys/errdefs"
)

// Error is a failure of a registry, or of the way to it. It has the class errdefs.Unavailable if it may pass.
type Error struct {
	cause *errdefs.Error
	// RetryAfter is set if the registry's rate limit ends after that time, and that is soon enough to wait for.
	RetryAfter time.Duration
}

func (e *Error) Error() string { return e.cause.Message }

// Unwrap gives the error its class.
func (e *Error) Unwrap() error { return e.cause }

func newError(code errdefs.Code, format string, args ...any) *Error {
	return &Error{cause: errdefs.New(code, format, args...)}
}

func invalid(format string, args ...any) *Error { return newError(errdefs.Invalid, format, args...) }

func unavailable(format string, args ...any) *Error {
	return newError(errdefs.Unavailable, format, args...)
}

func errRateLimited(host string, wait time.Duration) *Error {
	err := unavailable("the rate limit of %s is reached; try again in %v", host, max(wait.Round(time.Second), time.Second))
	if wait <= maxRetryAfter {
		err.RetryAfter = wait
	}
	return err
}

func errQuotaUsedUp(host string) *Error {
	return unavailable("the rate limit of %s allows no more pulls for now; log in to it, use a mirror, or try again later", host)
}

// transientError is the failure of one attempt, after which the next may succeed.
type transientError struct {
	cause       error
	isRateLimit bool
	retryAfter  time.Duration
}

func (e *transientError) Error() string { return e.cause.Error() }

// statusError is a refusal whose body is not passed on.
type statusError struct {
	host   string
	status int
}

func (e *statusError) Error() string {
	return fmt.Sprintf("%.200s answers %d %s", e.host, e.status, http.StatusText(e.status))
}

// classify turns a failure that no further attempt would change into an Error.
func classify(err error) *Error {
	if classified, ok := errors.AsType[*Error](err); ok {
		return classified
	}
	if classified, ok := errors.AsType[*errdefs.Error](err); ok {
		return &Error{cause: classified}
	}
	if refusal, ok := errors.AsType[*transport.Error](err); ok {
		return errRefused(refusal.StatusCode, refusal)
	}
	if refusal, ok := errors.AsType[*statusError](err); ok {
		return errRefused(refusal.status, refusal)
	}
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return invalid("%v", failed.Err) // After a redirect, the URL may have a signature.
	}
	return invalid("%v", err)
}

func errRefused(status int, cause error) *Error {
	switch status {
	case http.StatusNotFound:
		return newError(errdefs.NotFound, "%v", cause)
	case http.StatusUnauthorized, http.StatusForbidden:
		return newError(errdefs.PermissionDenied, "it does not exist, or needs other credentials: %v", cause)
	}
	return invalid("%v", cause)
}
