package api

import (
	"context"

	"ramet/internal/sandbox"
)

type attemptKey struct{}

// WithAttempt keeps what an edge has said about its attempt at a create with the request's context.
func WithAttempt(ctx context.Context, attempt sandbox.Attempt) context.Context {
	return context.WithValue(ctx, attemptKey{}, attempt)
}

// AttemptOf returns the zero attempt for a request that has not come through an edge.
func AttemptOf(ctx context.Context) sandbox.Attempt {
	attempt, _ := ctx.Value(attemptKey{}).(sandbox.Attempt)
	return attempt
}
