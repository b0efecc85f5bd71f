package ramet

import "errors"

// Code is a class of error.
type Code string

// The classes.
const (
	InvalidArgument  Code = "invalid_argument"
	Unauthenticated  Code = "unauthenticated"
	PermissionDenied Code = "permission_denied"
	NotFound         Code = "not_found"
	CommandNotFound  Code = "command_not_found"
	Conflict         Code = "conflict"
	TooLarge         Code = "too_large"
	LimitReached     Code = "limit_reached"
	RateLimited      Code = "rate_limited"
	NoSpace          Code = "no_space"
	OutputDropped    Code = "output_dropped"
	SandboxPaused    Code = "sandbox_paused"
	BadSnapshot      Code = "bad_snapshot"
	SandboxEnded     Code = "sandbox_ended"
	// StateLost means that the sandbox went back to its last save. Resume goes on from there.
	StateLost Code = "state_lost"
	// ImageUnavailable means that the server could not fetch a part of an image from its object store.
	ImageUnavailable Code = "image_unavailable"
	// Unavailable means that the host is full or still starting. Try again later.
	Unavailable Code = "unavailable"
	// Stopping means that the server is shutting down. Its sandboxes run on.
	Stopping    Code = "stopping"
	GuestFailed Code = "guest_failed"
	Internal    Code = "internal"
)

// Error is a refusal by the server.
type Error struct {
	Code    Code   `json:"code"`
	Message string `json:"message"`
	// Field names the part of the request that is at fault, if one is.
	Field string `json:"field,omitempty"`
	// Status is the HTTP status, or zero for an error within a stream.
	Status int `json:"-"`
}

func (e *Error) Error() string { return e.Message }

// Is reports whether err is an Error of the given class.
func Is(err error, code Code) bool {
	var refusal *Error
	return errors.As(err, &refusal) && refusal.Code == code
}

// ConnectionError means that no whole answer came. The request may have been carried out.
type ConnectionError struct{ Err error }

func (e *ConnectionError) Error() string { return "no answer from the server: " + e.Err.Error() }

// Unwrap returns the network's error.
func (e *ConnectionError) Unwrap() error { return e.Err }

func connectionError(err error) error {
	if err == nil {
		return nil
	}
	return &ConnectionError{err}
}
