package e2b

import (
	"cmp"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"ramet/internal/api"
	"ramet/internal/api/access"
	"ramet/internal/api/portproxy"
	"ramet/internal/guest"
	"ramet/internal/project/apikey"
	"ramet/internal/sandbox"
	"ramet/internal/sandbox/session"
	"ramet/internal/sys/errdefs"
)

// On the routes of code contexts, E2B's clients send only what they were given as the traffic token.
//
// A sandbox with public ports needs no traffic token, so its client gets a contextsToken instead, which opens no port.
// The client of any other sandbox has the same token as the sandbox's visitors. That token makes no context as root.
// It restarts or deletes a context only by a signed id, which is given to whoever has made the context.

func contextsToken(grant access.Grant) string { return grant.Sign("contexts") }

func (h *Handler) trafficTokenFor(record sandbox.Record, grant access.Grant) string {
	if h.Public.Settings(record).Public && grant.Holder.KeyID != "" { // A node of the first release knows only the other.
		return contextsToken(grant)
	}
	return grant.TrafficToken()
}

// signatureMark comes between a context's id and its signature.
const signatureMark = "~"

func plainID(id string) string {
	id, _, _ = strings.Cut(id, signatureMark)
	return id
}

// contextCall is a request on one of those routes.
type contextCall struct {
	*api.Call
	guest *session.Session
	grant access.Grant
	// mayBeVisitor says that its token is one that visitors have too.
	mayBeVisitor bool
}

func (c contextCall) signedID(id string) string {
	return id + signatureMark + c.grant.Sign("context "+id)
}

func (c contextCall) host() string {
	host, _, _ := net.SplitHostPort(c.Request.RemoteAddr) // It is then empty.
	return host
}

func contextTokenOf(r *http.Request) string {
	return cmp.Or(r.Header.Get(tokenHeader), r.Header.Get(portproxy.TrafficHeader))
}

func (h interpreterRoutes) contextRoute(pattern, operation string, handle func(contextCall) error) {
	route := h.insideRoute(pattern, operation, func(c *api.Call, sess *session.Session) error {
		_, notOwner := h.Access.Verify(*c.Sandbox, contextTokenOf(c.Request), access.Grant.AccessToken, contextsToken)
		return handle(contextCall{Call: c, guest: sess, grant: h.Access.Issue(*c.Sandbox, c.Holder()), mayBeVisitor: notOwner != nil})
	})
	route.Identify = h.identifyContextToken
	h.Register(h.interpreter, route)
}

func (h interpreterRoutes) identifyContextToken(r *http.Request) (api.Caller, error) {
	return h.identifyInside(r, func(record sandbox.Record) (access.Grant, error) {
		return h.Access.Verify(record, contextTokenOf(r), access.Grant.AccessToken, contextsToken, access.Grant.TrafficToken)
	})
}

// defaultContexts are always there for E2B. Here they start on their first use.
var defaultContexts = []string{guest.Python, guest.JavaScript}

func describeContext(c contextCall, found guest.Context) object {
	return object{"id": found.ID, "language": found.Language, "cwd": cmp.Or(found.Dir, c.Sandbox.Defaults.Dir, "/home/"+sandbox.DefaultUser)}
}

func errNotForVisitors(what string) error {
	return errdefs.New(errdefs.PermissionDenied, "this sandbox's visitors have its traffic token too, so that %s; send the access token in %s, or use Ramet's own API", what, tokenHeader)
}

func deleteContext(c contextCall) error { return actOnContext(c, guest.DeleteContext) }

func restartContext(c contextCall) error { return actOnContext(c, guest.RestartContext) }

func actOnContext(c contextCall, op guest.ContextOp) error {
	id := plainID(c.PathValue("id"))
	if c.mayBeVisitor && !apikey.Same(c.PathValue("id"), c.signedID(id)) {
		return errNotForVisitors("restarts or deletes a context only by the id that its creation returned")
	}
	_, err := c.guest.Contexts(c.Context(), guest.ContextRequest{Op: op, Context: guest.Context{ID: id}}, "")
	notYetStarted := errdefs.Is(err, errdefs.NotFound) && slices.Contains(defaultContexts, id)
	if err != nil && !notYetStarted {
		return err
	}
	return c.Reply(http.StatusOK, object{})
}

func (h interpreterRoutes) listContexts(c contextCall) error {
	all, err := c.guest.Contexts(c.Context(), guest.ContextRequest{Op: guest.ListContexts}, "")
	if err != nil {
		return err
	}
	for _, id := range defaultContexts {
		if !slices.ContainsFunc(all, func(other guest.Context) bool { return other.ID == id }) {
			all = append(all, guest.Context{ID: id, Language: id})
		}
	}
	slices.SortStableFunc(all, func(a, b guest.Context) int { return a.Number - b.Number })
	return c.Reply(http.StatusOK, api.Map(all, func(found guest.Context) object {
		if c.mayBeVisitor && h.newContexts.isFrom(c.Sandbox.ID, found.ID, c.host()) {
			found.ID = c.signedID(found.ID)
		}
		return describeContext(c, found)
	}))
}

func (h interpreterRoutes) createContext(c contextCall) error {
	var asked struct{ Language, Cwd string }
	if err := c.Decode(&asked); err != nil {
		return err
	}
	request := guest.ContextRequest{Op: guest.CreateContext, Context: guest.Context{Language: strings.ToLower(asked.Language), Dir: asked.Cwd}}
	made, err := c.guest.Contexts(c.Context(), request, "")
	if errdefs.Is(err, errdefs.PermissionDenied) { // E2B's interpreters may be in any directory.
		if c.mayBeVisitor {
			return errNotForVisitors("makes no context in a directory that only root can enter")
		}
		request.User = "root"
		made, err = c.guest.Contexts(c.Context(), request, "")
	}
	if err != nil {
		return err
	}
	context := made[0]
	if c.mayBeVisitor {
		h.newContexts.add(c.Sandbox.ID, context.ID, c.host())
		context.ID = c.signedID(context.ID)
	}
	return c.Reply(http.StatusOK, describeContext(c, context))
}

// newContexts has the address from which each context was made, until the context runs code, or for a minute.
// Programs look for a new context's id in the list of contexts, so the list shows the signed id to that address.
type newContexts struct{ hosts sync.Map }

type contextKey struct{ sandboxID, id string }

func (n *newContexts) add(sandboxID, id, host string) {
	n.hosts.Store(contextKey{sandboxID, id}, host)
	time.AfterFunc(time.Minute, func() { n.forget(sandboxID, id) })
}

func (n *newContexts) forget(sandboxID, id string) { n.hosts.Delete(contextKey{sandboxID, id}) }

func (n *newContexts) isFrom(sandboxID, id, host string) bool {
	maker, found := n.hosts.Load(contextKey{sandboxID, id})
	return found && maker == host
}
