package api

import (
	"context"
	"net/http"

	"ramet/internal/sys/errdefs"
)

// Classify returns what a caller is told of an error. What went wrong on the host goes only to the operator's log.
func (s *Services) Classify(ctx context.Context, err error) *errdefs.Error {
	if cause := CutOffCause(ctx); cause != nil {
		err = cause
	}
	classified := errdefs.From(err)
	if classified.Code != errdefs.Internal {
		return classified
	}
	if ctx.Err() == nil {
		s.Log.Error("a request failed", "error", err)
	}
	classified.Message = "the server failed; its log says why"
	return classified
}

// Status returns the usual HTTP status for a class of errors.
func Status(code errdefs.Code) int { return statuses[code] }

var statuses = map[errdefs.Code]int{
	errdefs.Invalid:          http.StatusBadRequest,
	errdefs.CommandNotFound:  http.StatusBadRequest,
	errdefs.Unauthenticated:  http.StatusUnauthorized,
	errdefs.PermissionDenied: http.StatusForbidden,
	errdefs.NotFound:         http.StatusNotFound,
	errdefs.Conflict:         http.StatusConflict,
	errdefs.SandboxPaused:    http.StatusConflict,
	errdefs.StateLost:        http.StatusConflict,
	errdefs.BadSnapshot:      http.StatusConflict,
	errdefs.OutputDropped:    http.StatusGone,
	errdefs.SandboxEnded:     http.StatusGone,
	errdefs.TooLarge:         http.StatusRequestEntityTooLarge,
	errdefs.LimitReached:     http.StatusTooManyRequests,
	errdefs.RateLimited:      http.StatusTooManyRequests,
	errdefs.Internal:         http.StatusInternalServerError,
	errdefs.GuestFailed:      http.StatusBadGateway,
	errdefs.Unavailable:      http.StatusServiceUnavailable,
	errdefs.ImageUnavailable: http.StatusServiceUnavailable,
	errdefs.Stopping:         http.StatusServiceUnavailable,
	errdefs.NoSpace:          http.StatusInsufficientStorage,
}

// Unsupported refuses an option of another product's protocol. The advice may be empty.
func Unsupported(option, advice string) error {
	if advice == "" {
		return errdefs.Field(option, "Ramet does not support this")
	}
	return errdefs.Field(option, "Ramet does not support this; %s", advice)
}
