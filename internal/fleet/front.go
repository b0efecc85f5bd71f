package fleet

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"

	"ramet/internal/fleet/coordinator"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// Target says which node a request is for. Node counts first, then Pin, then Sandbox. Any node serves the zero Target.
type Target struct {
	// Node names the node. It is passed over if there is no such node, or the node is lost.
	Node string
	// Pin names a placement pin. It is passed over if there is no such pin, unless CreatesPin is set.
	Pin        string
	CreatesPin bool
	// Sandbox is the id or the name of a sandbox, whose owner serves the request.
	Sandbox string
	// Project is that of the pin, or of the sandbox's name.
	Project string
	// Takes, if set, returns the other states that the request takes into its sandbox.
	Takes func() []sandbox.Ref
	// NeedsNoLease has even a node without a lease answer the request.
	NeedsNoLease bool
	// IfLost, if set, ends the answer to a request that was in progress on a node that is then lost.
	IfLost func(w http.ResponseWriter, begun bool)
}

// Front implements Service.
func (n *Node) Front(locate func(*http.Request) Target, local http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Header.Del(hopHeader)
		target := locate(r)
		if !target.NeedsNoLease && !n.lease.isHeld() {
			refuse(w, errCutOff)
			return
		}
		to, err := n.route(r, target)
		switch {
		case err != nil:
			refuse(w, errdefs.From(err))
		case to.node == n.Name():
			defer to.done()
			local.ServeHTTP(w, r)
		default:
			n.peers.forward(w, r, to.node, to.address, target.IfLost)
		}
	})
}

// destination is where a request goes. It has done if that is this node, and otherwise an address.
type destination struct {
	node    string
	address string
	done    func()
}

// route finds a request's destination. A node is declared lost a moment before its records are freed,
// so a sandbox whose node is lost is looked up again once they are.
func (n *Node) route(r *http.Request, target Target) (destination, error) {
	to, err := n.routeOnce(r, target)
	if _, isLost := errors.AsType[nodeLostError](err); !isLost || target.Sandbox == "" {
		return to, err
	}
	if err := n.store.FreeLost(r.Context()); err != nil {
		return destination{}, err
	}
	return n.routeOnce(r, target)
}

func (n *Node) routeOnce(r *http.Request, target Target) (destination, error) {
	node, done, err := n.resolve(r, target)
	if err != nil {
		return destination{}, err
	}
	if node == n.Name() {
		return destination{node: node, done: done}, nil
	}
	if hopsOf(r) >= maxHops {
		return destination{}, errdefs.New(errdefs.Stopping, "the request's sandbox is moving between nodes")
	}
	address, err := n.peers.addressOf(r.Context(), node)
	return destination{node: node, address: address}, err
}

// resolve returns the node that is to serve a request.
// If that is this node, the request counts as in flight, and so holds up a migration, until done is called.
func (n *Node) resolve(r *http.Request, target Target) (node string, done func(), err error) {
	done = func() {}
	if target.Pin == Volumes {
		done, err = n.parts.Sandboxes.EnterGate(r.Context(), coordinator.VolumesKey(target.Project))
		if err != nil {
			return "", nil, err
		}
	}
	node, err = n.namedOrPinned(r.Context(), target)
	switch {
	case err != nil:
		done()
		return "", nil, err
	case node == "" && target.Sandbox != "":
		done()
		return n.resolveSandbox(r, target)
	case node == "" || node == n.Name():
		return n.Name(), done, nil
	}
	done()
	return node, nil, nil
}

// namedOrPinned returns the node that a target names itself or through a pin, or nothing.
func (n *Node) namedOrPinned(ctx context.Context, target Target) (string, error) {
	switch {
	case target.Node != "":
		return n.unlessLost(ctx, target.Node), nil
	case target.Pin == "":
		return "", nil
	case target.CreatesPin:
		return n.ensurePin(ctx, target.Project, target.Pin)
	}
	return n.findPin(ctx, target.Project, target.Pin)
}

// unlessLost returns a node's name, or nothing if there is no such node or it is lost.
func (n *Node) unlessLost(ctx context.Context, node string) string {
	if member, known := n.peers.lookUp(ctx, node); !known || member.Lost {
		return ""
	}
	return node
}

func (n *Node) resolveSandbox(r *http.Request, target Target) (node string, done func(), err error) {
	isForwarded := hopsOf(r) > 0
	node, done, err = n.parts.Sandboxes.Locate(r.Context(), target.Project, target.Sandbox, isForwarded)
	if err != nil || node == n.Name() || target.Takes == nil {
		return node, done, err
	}
	node = n.parts.Sandboxes.ReaderFor(r.Context(), node, target.Project, target.Sandbox, target.Takes)
	return node, func() {}, nil
}

// refuse answers in a form that the clients of all three protocols read.
func refuse(w http.ResponseWriter, err *errdefs.Error) {
	if err.Code != errdefs.Unavailable && err.Code != errdefs.Stopping {
		err = errdefs.New(errdefs.Unavailable, "the request's node cannot be found: %s", err.Message)
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Retry-After", "1")
	w.WriteHeader(http.StatusServiceUnavailable)
	_ = json.NewEncoder(w).Encode(map[string]any{"code": err.Code, "message": err.Message, "error": err.Message}) // The client may have gone.
}
