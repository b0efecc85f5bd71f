package fleet

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"

	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// The nodes' own routes. Their number is the protocol's version, which a later node goes on serving.
const (
	errandPath  = "/1/errand"
	reloadPath  = "/1/reload"
	volumesPath = "/1/volumes"
)

// reply is the answer to each of those.
type reply struct {
	Answer   sandbox.Answer   `json:"answer"`
	Error    *errdefs.Error   `json:"error,omitempty"`
	Declined bool             `json:"declined,omitempty"`
	Capacity sandbox.Capacity `json:"capacity"`
}

var errCutOff = errdefs.New(errdefs.Unavailable, "this node cannot reach the fleet's database; nothing is lost")

// linkRoutes tells a caller's request from a node's by a header that only a node can have set.
func (n *Node) linkRoutes(api http.Handler) http.Handler {
	own := http.NewServeMux()
	route := func(path string, handle func(*http.Request) (sandbox.Answer, error)) {
		own.HandleFunc("POST "+path, func(w http.ResponseWriter, r *http.Request) {
			answer, err := handle(r)
			result := reply{Answer: answer, Capacity: n.parts.Sandboxes.Capacity()}
			if err != nil {
				_, result.Declined = errors.AsType[*sandbox.Declined](err)
				result.Error = errdefs.From(err)
			}
			_ = json.NewEncoder(w).Encode(result) // The caller may have gone.
		})
	}
	route(errandPath, func(r *http.Request) (sandbox.Answer, error) {
		var errand sandbox.Errand
		if err := json.NewDecoder(r.Body).Decode(&errand); err != nil {
			return sandbox.Answer{}, err
		} else if !n.holds() {
			return sandbox.Answer{}, &sandbox.Declined{Why: errCutOff}
		}
		return n.parts.Sandboxes.RunErrand(r.Context(), errand)
	})
	route(reloadPath, func(r *http.Request) (sandbox.Answer, error) { return sandbox.Answer{}, n.reload(r.Context()) })
	route(volumesPath, func(r *http.Request) (sandbox.Answer, error) {
		return sandbox.Answer{}, n.receiveVolumes(r.URL.Query().Get("project"), r.Body)
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get(hopHeader) == "" {
			own.ServeHTTP(w, r)
		} else {
			api.ServeHTTP(w, asReceived(r))
		}
	})
}

// addressOf fails at once for a node that is known not to answer.
func (n *Node) addressOf(ctx context.Context, node string) (string, *errdefs.Error) {
	m, known := n.view.get(node)
	if (!known || !m.IsUp()) && !n.isCutOff() { // It may have started just now.
		_, _ = n.view.refresh(ctx, n.Store)
		m, known = n.view.get(node)
	}
	if !known || m.Lost {
		return "", errdefs.New(errdefs.Unavailable, "node %.70s is lost", node)
	} else if m.Load.Stopped {
		return "", errdefs.New(errdefs.Stopping, "the server of node %s has stopped; nothing is lost if it starts within %v", node, m.Lease)
	}
	return m.Address, nil
}

// noAnswer keeps placement away from a node until it reports again. Its class has clients try again, as for a server that restarts.
func (n *Node) noAnswer(node string, err error) *errdefs.Error {
	n.config.Log.Debug("a node does not answer", "node", node, "error", err)
	n.view.update(node, func(m *Member) { m.Load.Ready = false })
	return errdefs.New(errdefs.Stopping, "node %s does not answer", node)
}

// post calls one of a node's own routes. answer may be nil.
func (n *Node) post(ctx context.Context, node, path string, body io.Reader, answer *sandbox.Answer) error {
	address, why := n.addressOf(ctx, node)
	if why != nil {
		return &sandbox.Declined{Why: why}
	}
	calling, cancel := n.link.whileAlive(ctx, node)
	defer cancel()
	request, err := http.NewRequestWithContext(calling, http.MethodPost, "https://"+address+path, body)
	if err != nil {
		return err
	}
	var result reply
	response, err := n.link.transport.RoundTrip(request)
	if err == nil {
		defer response.Body.Close()
		err = json.NewDecoder(response.Body).Decode(&result)
		_, _ = io.Copy(io.Discard, response.Body) // so that the connection is used again
	}
	if _, unsent := errors.AsType[unreached](err); unsent {
		return &sandbox.Declined{Why: n.noAnswer(node, err)}
	} else if err != nil {
		return cmp.Or[error](context.Cause(ctx), n.noAnswer(node, err))
	}
	n.view.update(node, func(m *Member) { m.Load.Capacity = result.Capacity })
	if result.Declined {
		return &sandbox.Declined{Why: result.Error}
	} else if result.Error != nil {
		return result.Error
	} else if answer != nil {
		*answer = result.Answer
	}
	return nil
}

// Send implements sandbox.Fleet.
func (n *Node) Send(ctx context.Context, node string, errand sandbox.Errand) (answer sandbox.Answer, err error) {
	encoded, err := json.Marshal(errand)
	if err == nil {
		err = n.post(ctx, node, errandPath, bytes.NewReader(encoded), &answer)
	}
	return answer, err
}

// Draining implements sandbox.Fleet.
func (n *Node) Draining() bool { return n.draining.Load() || n.leaving.Load() }
