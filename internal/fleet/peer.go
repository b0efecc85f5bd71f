package fleet

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"

	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// The routes that nodes call on each other. Their number is the protocol's version, which a later node goes on serving.
const (
	peerRequestPath = "/1/errand"
	reloadPath      = "/1/reload"
	volumesPath     = "/1/volumes"
)

// envelope is the body of the answer on each of those routes.
type envelope struct {
	Response sandbox.Answer `json:"answer"`
	Error    *errdefs.Error `json:"error,omitempty"`
	// Declined says that nothing was done, so that the caller may ask another node.
	Declined bool `json:"declined,omitempty"`
	// Capacity is the answering node's, and is newer than its last report.
	Capacity sandbox.Capacity `json:"capacity"`
}

// peerHandler serves all that arrives on the transport: the nodes' own calls, and the clients' requests that nodes forward to api.
func (n *Node) peerHandler(api http.Handler) http.Handler {
	calls := http.NewServeMux()
	calls.HandleFunc("POST "+peerRequestPath, func(w http.ResponseWriter, r *http.Request) {
		response, err := n.servePeerRequest(r)
		n.respond(w, response, err)
	})
	calls.HandleFunc("POST "+reloadPath, func(w http.ResponseWriter, r *http.Request) {
		err := n.reloader.reload(r.Context())
		n.respond(w, sandbox.Answer{}, err)
	})
	calls.HandleFunc("POST "+volumesPath, func(w http.ResponseWriter, r *http.Request) {
		err := n.receiveVolumes(r.URL.Query().Get("project"), r.Body)
		n.respond(w, sandbox.Answer{}, err)
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// A node sets this header on all that it forwards, so no client can reach the nodes' own routes.
		if r.Header.Get(hopHeader) != "" {
			api.ServeHTTP(w, asReceived(r))
			return
		}
		calls.ServeHTTP(w, r)
	})
}

func (n *Node) servePeerRequest(r *http.Request) (sandbox.Answer, error) {
	var request sandbox.Errand
	if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
		return sandbox.Answer{}, err
	}
	if !n.lease.isHeld() {
		return sandbox.Answer{}, &sandbox.Declined{Why: errCutOff}
	}
	return n.parts.Sandboxes.RunErrand(r.Context(), request)
}

func (n *Node) respond(w http.ResponseWriter, response sandbox.Answer, err error) {
	answer := envelope{Response: response, Capacity: n.parts.Sandboxes.Capacity()}
	if err != nil {
		answer.Error = errdefs.From(err)
		_, answer.Declined = errors.AsType[*sandbox.Declined](err)
	}
	_ = json.NewEncoder(w).Encode(answer) // The caller may have gone.
}

// Send has another node serve a request. After a *Declined error, nothing was done.
func (n *Node) Send(ctx context.Context, node string, request sandbox.Errand) (sandbox.Answer, error) {
	encoded, err := json.Marshal(request)
	if err != nil {
		return sandbox.Answer{}, err
	}
	return n.call(ctx, node, peerRequestPath, bytes.NewReader(encoded))
}

// call posts to one of another node's own routes.
func (n *Node) call(ctx context.Context, node, path string, body io.Reader) (none sandbox.Answer, _ error) {
	address, refusal := n.addressOf(ctx, node)
	if refusal != nil {
		return none, &sandbox.Declined{Why: refusal}
	}
	callCtx, cancel := n.transport.whileAlive(ctx, node)
	defer cancel()
	request, err := http.NewRequestWithContext(callCtx, http.MethodPost, "https://"+address+path, body)
	if err != nil {
		return none, err
	}

	answer, err := n.transport.roundTrip(request)
	if err != nil {
		refusal := n.markUnresponsive(node, err)
		if isDialError(err) {
			return none, &sandbox.Declined{Why: refusal}
		}
		if ctx.Err() != nil {
			return none, context.Cause(ctx)
		}
		return none, refusal
	}
	n.view.update(node, func(member *Member) { member.Load.Capacity = answer.Capacity })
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
func (n *Node) lookUp(ctx context.Context, node string) (Member, bool) {
	member, known := n.view.get(node)
	if (known && member.IsUp()) || n.lease.isOverdue() {
		return member, known
	}
	_, _ = n.view.refresh(ctx) // The old view will do too.
	return n.view.get(node)
}

// addressOf fails at once for a node that is known not to answer.
func (n *Node) addressOf(ctx context.Context, node string) (string, *errdefs.Error) {
	member, known := n.lookUp(ctx, node)
	if !known || member.Lost {
		return "", errdefs.New(errdefs.Unavailable, "node %.70s is lost", node)
	}
	if member.Load.Stopped {
		return "", errdefs.New(errdefs.Stopping, "the server of node %s has stopped; nothing is lost if it starts within %v", node, member.Lease)
	}
	return member.Address, nil
}

// markUnresponsive keeps placement away from a node until the node reports again.
// It returns an error whose class has clients try again, as for a server that restarts.
func (n *Node) markUnresponsive(node string, cause error) *errdefs.Error {
	n.log.Debug("a node does not answer", "node", node, "error", cause)
	n.view.update(node, func(member *Member) { member.Load.Ready = false })
	return errdefs.New(errdefs.Stopping, "node %s does not answer", node)
}
