package fleet

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httputil"
	"time"

	"ramet/internal/network/httpproxy"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// Target says which node a request is for. Its zero value is any.
type Target struct {
	// Project is needed for an anchor, and for a sandbox's name.
	Project, Sandbox string
	// Anchor names one. With Found it is made if there is none.
	Anchor string
	Found  bool
	// Node is passed over if there is no such node, or it is lost.
	Node string
	// Takes, if set, returns the other states that the request takes into its sandbox.
	Takes func() []sandbox.Ref
	// Always is for a request that is answered even without a lease.
	Always bool
	// IfLost, if set, ends the answer to a request that was in progress on a node that is then lost.
	IfLost func(w http.ResponseWriter, begun bool)
}

// hopHeader has the number of nodes that a request has come through, whether its caller used TLS, and that one's address.
const (
	hopHeader = "Ramet-Hop"
	mostHops  = 4
)

type hopsKey struct{}

// asReceived makes a request that has been passed on look as it did to the first node.
func asReceived(r *http.Request) *http.Request {
	var hops int
	var secure bool
	var address string
	_, _ = fmt.Sscan(r.Header.Get(hopHeader), &hops, &secure, &address) // A node has written it.
	r = r.WithContext(context.WithValue(r.Context(), hopsKey{}, hops))
	if r.RemoteAddr = address; !secure {
		r.TLS = nil
	}
	return r
}

// Front gives each request to local, or passes it on to the node that it is for.
func (n *Node) Front(locate func(*http.Request) Target, local http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Header.Del(hopHeader)
		hops, _ := r.Context().Value(hopsKey{}).(int)
		target := locate(r)
		if !target.Always && !n.holds() {
			refuse(w, errCutOff)
			return
		}
		node, leave, err := n.find(r.Context(), target, hops > 0)
		switch {
		case err != nil:
			refuse(w, errdefs.From(err))
		case node == n.Name():
			defer leave()
			local.ServeHTTP(w, r)
		case hops >= mostHops:
			refuse(w, errdefs.New(errdefs.Stopping, "the request's sandbox is moving between nodes"))
		default:
			n.passOn(w, r, node, hops+1, target.IfLost)
		}
	})
}

// find returns a leave to call only with this node.
func (n *Node) find(ctx context.Context, target Target, sent bool) (node string, leave func(), err error) {
	leave = func() {}
	if target.Anchor == Volumes {
		if leave, err = n.parts.Sandboxes.Visit(ctx, sandbox.VolumesKey(target.Project)); err != nil {
			return "", nil, err
		}
	}
	if target.Node != "" {
		if _, why := n.addressOf(ctx, target.Node); why == nil || n.isKnown(target.Node) {
			node = target.Node
		}
	} else if target.Anchor != "" {
		node, err = n.Anchored(ctx, target.Project, target.Anchor, target.Found)
	}
	if err == nil && node == "" && target.Sandbox != "" {
		leave()
		return n.findForSandbox(ctx, target, sent)
	} else if node = cmp.Or(node, n.Name()); err != nil || node != n.Name() {
		leave()
	}
	return node, leave, err
}

func (n *Node) findForSandbox(ctx context.Context, target Target, sent bool) (node string, leave func(), err error) {
	node, leave, err = n.parts.Sandboxes.Locate(ctx, target.Project, target.Sandbox, sent)
	if err != nil || node == n.Name() || target.Takes == nil {
		return node, leave, err
	}
	return n.parts.Sandboxes.ReaderFor(ctx, node, target.Project, target.Sandbox, target.Takes), func() {}, nil
}

func (n *Node) isKnown(node string) bool {
	m, known := n.view.get(node)
	return known && !m.Lost
}

func (n *Node) passOn(w http.ResponseWriter, r *http.Request, node string, hops int, ifLost func(http.ResponseWriter, bool)) {
	address, why := n.addressOf(r.Context(), node)
	if why != nil {
		refuse(w, why)
		return
	}
	ctx, cancel := n.link.whileAlive(r.Context(), node)
	defer cancel()
	if ifLost != nil {
		out := &lineWriter{ResponseWriter: w}
		w = out
		began, _ := n.view.get(node)
		defer func() {
			cause := recover()
			if cause == http.ErrAbortHandler && !out.midLine && n.awaitVerdict(r.Context(), began) {
				ifLost(out.ResponseWriter, out.begun)
			} else if cause != nil {
				panic(cause)
			}
		}()
	}
	httpproxy.Route{
		Transport: n.link.transport,
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL.Scheme, p.Out.URL.Host = "https", address
			p.Out.Header.Set(hopHeader, fmt.Sprint(hops, " ", r.TLS != nil, " ", r.RemoteAddr))
			for _, name := range []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
				if values := p.In.Header[name]; values != nil {
					p.Out.Header[name] = values
				}
			}
		},
		Vet: func(*http.Response) {},
		Fail: func(err error) {
			if _, unsent := errors.AsType[unreached](err); unsent {
				refuse(w, n.noAnswer(node, err))
				return
			}
			// It may have been carried out. Clients know that case as a broken connection.
			panic(http.ErrAbortHandler)
		},
	}.Serve(w, r.WithContext(ctx))
}

// awaitVerdict reports whether a node that has broken off is lost, once it is that or has been heard of again.
func (n *Node) awaitVerdict(ctx context.Context, before Member) (lost bool) {
	for broken := time.Now(); ; {
		m, known := n.view.get(before.Name)
		if !known || m.Lost {
			return true
		} else if !m.JoinedAt.Equal(before.JoinedAt) || m.Load.Stopped || m.SeenAt.Add(-m.Silent).After(broken) {
			return false
		}
		select {
		case <-time.After(50 * time.Millisecond):
		case <-ctx.Done():
			return false
		}
	}
}

// lineWriter knows whether another line could follow what has been written.
type lineWriter struct {
	http.ResponseWriter
	begun, midLine bool
}

func (l *lineWriter) WriteHeader(status int) {
	l.begun = true
	l.ResponseWriter.WriteHeader(status)
}

func (l *lineWriter) Write(data []byte) (int, error) {
	if len(data) > 0 {
		l.midLine = data[len(data)-1] != '\n'
	}
	return l.ResponseWriter.Write(data)
}

func (l *lineWriter) Unwrap() http.ResponseWriter { return l.ResponseWriter }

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
