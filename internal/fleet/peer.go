package fleet

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"net/http"

	"ramet/internal/fleet/coordinator"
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
	Response coordinator.PeerResponse `json:"answer"`
	Error    *errdefs.Error           `json:"error,omitempty"`
	// IsImageUnavailable stands for that class of Error, which a node of version 0.1 could not pass on.
	IsImageUnavailable bool `json:"is_image_unavailable,omitempty"`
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
		n.respond(w, coordinator.PeerResponse{}, err)
	})
	calls.HandleFunc("POST "+volumesPath, func(w http.ResponseWriter, r *http.Request) {
		err := n.receiveVolumes(r.URL.Query().Get("project"), r.Body)
		n.respond(w, coordinator.PeerResponse{}, err)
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

func (n *Node) servePeerRequest(r *http.Request) (coordinator.PeerResponse, error) {
	var request coordinator.PeerRequest
	if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
		return coordinator.PeerResponse{}, err
	}
	if !n.lease.isHeld() {
		return coordinator.PeerResponse{}, &sandbox.Declined{Why: errCutOff}
	}
	return n.parts.Sandboxes.ServePeer(r.Context(), request)
}

func (n *Node) respond(w http.ResponseWriter, response coordinator.PeerResponse, err error) {
	answer := envelope{Response: response, Capacity: n.parts.Sandboxes.Capacity()}
	if err != nil {
		answer.Error = errdefs.From(err)
		if answer.Error.Code == errdefs.ImageUnavailable {
			answer.Error.Code = errdefs.Unavailable
			answer.IsImageUnavailable = true
		}
		_, answer.Declined = errors.AsType[*sandbox.Declined](err)
	}
	_ = json.NewEncoder(w).Encode(answer) // The caller may have gone.
}

// Send has another node serve a request. After a *Declined error, nothing was done.
func (n *Node) Send(ctx context.Context, node string, request coordinator.PeerRequest) (coordinator.PeerResponse, error) {
	encoded, err := json.Marshal(request)
	if err != nil {
		return coordinator.PeerResponse{}, err
	}
	return n.peers.call(ctx, node, peerRequestPath, bytes.NewReader(encoded))
}
