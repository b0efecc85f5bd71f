package fleet

import (
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net/http"

	"ramet/internal/fleet/coordinator"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// peerClient calls other nodes by name, and keeps the view up to date with what their answers show.
type peerClient struct {
	transport *transport
	view      *view
	lease     *lease
	log       *slog.Logger
}

// call posts to one of another node's own routes.
func (c *peerClient) call(ctx context.Context, node, path string, body io.Reader) (none coordinator.PeerResponse, _ error) {
	address, err := c.addressOf(ctx, node)
	if err != nil {
		return none, sandbox.Decline(err)
	}
	callCtx, cancel := c.transport.whileAlive(ctx, node)
	defer cancel()
	request, err := http.NewRequestWithContext(callCtx, http.MethodPost, "https://"+address+path, body)
	if err != nil {
		return none, err
	}

	answer, err := c.transport.roundTrip(request)
	if err != nil {
		refusal := c.markUnresponsive(node, err)
		if isDialError(err) {
			return none, &sandbox.Declined{Why: refusal}
		}
		if ctx.Err() != nil {
			return none, context.Cause(ctx)
		}
		return none, refusal
	}
	c.view.update(node, func(member *Member) { member.Load.Capacity = answer.Capacity })
	if answer.IsImageUnavailable && answer.Error != nil {
		answer.Error.Code = errdefs.ImageUnavailable
	}
	if answer.Declined {
		return none, &sandbox.Declined{Why: answer.Error}
	}
	if answer.Error != nil {
		return none, answer.Error
	}
	return answer.Response, nil
}

func (t *transport) roundTrip(request *http.Request) (envelope, error) {
	var answer envelope
	response, err := t.client.RoundTrip(request)
	if err != nil {
		return answer, err
	}
	defer response.Body.Close()
	err = json.NewDecoder(response.Body).Decode(&answer)
	_, _ = io.Copy(io.Discard, response.Body) // Only a connection that was read to the end is used again.
	return answer, err
}

// lookUp returns what is known of a node. It asks the database about a node that seems absent, since that may have started just now.
func (c *peerClient) lookUp(ctx context.Context, node string) (Member, bool) {
	member, known := c.view.get(node)
	if (known && member.IsUp()) || c.lease.isOverdue() {
		return member, known
	}
	_, _ = c.view.refresh(ctx) // The old view will do too.
	return c.view.get(node)
}

// nodeLostError is the error for a node that is lost or unknown.
type nodeLostError struct{ node string }

func (e nodeLostError) Error() string { return e.Unwrap().Error() }

func (e nodeLostError) Unwrap() error {
	return errdefs.New(errdefs.Unavailable, "node %.70s is lost", e.node)
}

// addressOf fails at once for a node that is known not to answer.
func (c *peerClient) addressOf(ctx context.Context, node string) (string, error) {
	member, known := c.lookUp(ctx, node)
	if !known || member.Lost {
		return "", nodeLostError{node}
	}
	if member.Load.Stopped {
		return "", errdefs.New(errdefs.Stopping, "the server of node %s has stopped; nothing is lost if it starts within %v", node, member.Lease)
	}
	return member.Address, nil
}

// markUnresponsive keeps placement away from a node until the node reports again.
// It returns an error whose class has clients try again, as for a server that restarts.
func (c *peerClient) markUnresponsive(node string, cause error) *errdefs.Error {
	c.log.Debug("a node does not answer", "node", node, "error", cause)
	c.view.update(node, func(member *Member) { member.Load.Ready = false })
	return errdefs.New(errdefs.Stopping, "node %s does not answer", node)
}
