package e2b

import (
	"cmp"
	"maps"
	"net/http"
	"strings"

	"ramet/internal/api"
	"ramet/internal/api/access"
	"ramet/internal/fleet/routing"
	"ramet/internal/project/apikey"
	"ramet/internal/sandbox"
	"ramet/internal/sandbox/session"
	"ramet/internal/sys/errdefs"
)

// E2B has two servers in each sandbox, envd and the code interpreter. Ramet answers for both from outside.
const (
	envdPort        = 49983
	interpreterPort = 49999

	idHeader    = "E2b-Sandbox-Id"
	portHeader  = "E2b-Sandbox-Port"
	tokenHeader = "X-Access-Token"
)

// HasPort reports whether a port URL is for one of those two servers.
func HasPort(port uint16) bool { return port == envdPort || port == interpreterPort }

// isForInside reports whether a request to the API's host is for one of a sandbox's two servers.
func isForInside(r *http.Request) bool {
	return sandboxIDOf(r) != "" || r.URL.Path == "/files" || isPreflightForInside(r)
}

// isPreflightForInside recognizes a browser's question whether it may send the header with a sandbox's id.
func isPreflightForInside(r *http.Request) bool {
	asked := strings.ToLower(r.Header.Get("Access-Control-Request-Headers"))
	return r.Method == http.MethodOptions && strings.Contains(asked, strings.ToLower(idHeader))
}

// ServeSite serves a request for one of a sandbox's two servers.
func (h *Handler) ServeSite(w http.ResponseWriter, r *http.Request, sandboxID string, port uint16) {
	r.Header.Set(idHeader, sandboxID)
	// Any page may call, since nothing here takes a cookie.
	w.Header().Set("Access-Control-Allow-Origin", "*")
	w.Header().Set("Access-Control-Expose-Headers", "*")
	w.Header().Set("Cache-Control", "no-store")
	switch {
	case r.Method == http.MethodOptions:
		w.Header().Set("Access-Control-Allow-Methods", "*")
		w.Header().Set("Access-Control-Allow-Headers", "*, Authorization")
		w.Header().Set("Access-Control-Max-Age", "7200")
		w.WriteHeader(http.StatusNoContent)
	case port == envdPort:
		h.envd.ServeHTTP(w, r)
	case port == interpreterPort:
		h.interpreter.ServeHTTP(w, r)
	default:
		http.Error(w, portHeader+": reach any other port by its own host name", http.StatusBadRequest)
	}
}

// errGone has the words that clients look for.
var errGone = errdefs.New(errdefs.SandboxEnded, "The sandbox was not found")

func isGone(err error) bool {
	return errdefs.Is(err, errdefs.SandboxEnded) || errdefs.Is(err, errdefs.SandboxPaused)
}

func sandboxIDOf(r *http.Request) string { return r.Header.Get(idHeader) }

// insideRule is the routing of every route of the two servers.
func (h *Handler) insideRule() routing.Rule {
	return routing.Rule{Node: routing.SandboxIDNode, Region: routing.SignerRegion, Subject: sandboxIDOf, FindSubject: h.signerOf}
}

// identifyInside finds the sandbox that a request names, and has verify check the request's credential against it.
func (h *Handler) identifyInside(r *http.Request, verify func(sandbox.Record) (access.Grant, error)) (api.Caller, error) {
	id := sandboxIDOf(r)
	if id == "" {
		return api.Caller{}, h.Reject(r, errdefs.New(errdefs.Unauthenticated, "the sandbox's access token or signature is missing"))
	}
	record, err := h.Sandboxes.Find(r.Context(), id)
	if errdefs.Is(err, errdefs.NotFound) {
		err = errGone
	}
	if err != nil {
		return api.Caller{}, h.Reject(r, err)
	}
	grant, err := verify(record)
	if err != nil {
		return api.Caller{}, h.Reject(r, err)
	}
	return h.Admit(r, api.TokenCaller(record, grant))
}

func (h *Handler) identifyToken(r *http.Request) (api.Caller, error) {
	return h.identifyInside(r, func(record sandbox.Record) (access.Grant, error) {
		return h.Access.Verify(record, r.Header.Get(tokenHeader), access.Grant.AccessToken)
	})
}

// enter opens the caller's sandbox. It resumes a paused sandbox only if that was created with autoResume.
func (h *Handler) enter(c *api.Call) (*session.Session, error) {
	open := h.Sessions.OpenRunning
	if c.Sandbox.Network.Wake {
		open = h.Sessions.Open
	}
	sess, err := open(c.Context(), c.Project, c.Sandbox.ID)
	if errdefs.Is(err, errdefs.NotFound) {
		return nil, errGone
	}
	return sess, h.reportLoss(c, c.Sandbox.ID, err)
}

// reportLoss returns err. If that is a loss of state, the client's next connect is taken as the resume that accepts it.
func (h *Handler) reportLoss(c *api.Call, id string, err error) error {
	if !errdefs.Is(err, errdefs.StateLost) {
		return err
	}
	_ = h.Lifecycle.MarkLossReported(c.Context(), c.Project, id) // Otherwise it is reported once more.
	return errdefs.New(errdefs.StateLost, "%v: connect to it again", err)
}

// insideRoute declares a route of one of the two servers, which takes the sandbox's token.
func (h *Handler) insideRoute(pattern, operation string, handle func(*api.Call, *session.Session) error) api.Route {
	return api.Route{
		Operation: "e2b." + operation, Pattern: pattern,
		Scope: apikey.Sandboxes, AcceptsToken: true, Routing: h.insideRule(),
		Identify: h.identifyToken, WriteError: writeInsideError,
		Handle: func(c *api.Call) error {
			sess, err := h.enter(c)
			if err != nil {
				return err
			}
			return sess.Explain(handle(c, sess))
		},
	}
}

// blameUser makes an unknown user a failure to log in, as it is for E2B.
func blameUser(err *errdefs.Error) *errdefs.Error {
	if err.Field == "user" {
		return errdefs.New(errdefs.Unauthenticated, "invalid username: %s", err.Message)
	}
	return err
}

func writeInsideError(c *api.Call, err *errdefs.Error) {
	if !isGone(err) {
		writeError(c, blameUser(err))
		return
	}
	gone := object{"code": http.StatusBadGateway, "message": errGone.Message, "sandboxId": sandboxIDOf(c.Request)}
	_ = c.Reply(http.StatusBadGateway, gone) // It always encodes.
}

func (h *Handler) registerHealthAndFallback(mux *routing.Mux) {
	mux.Handle("GET /health", h.insideRule(), http.HandlerFunc(h.health))
	h.Register(mux, api.Route{
		Operation: "e2b.unknown", Pattern: "/", Handle: api.Unknown,
		Scope: apikey.Read, AcceptsToken: true, Routing: h.insideRule(),
		Identify: h.identifyToken, WriteError: writeError,
	})
}

// health needs no token, and says only whether the sandbox runs.
func (h *Handler) health(w http.ResponseWriter, r *http.Request) {
	record, err := h.Sandboxes.Find(r.Context(), sandboxIDOf(r))
	if err == nil && record.State == sandbox.Running {
		w.WriteHeader(http.StatusNoContent)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	if err != nil && !errdefs.Is(err, errdefs.NotFound) {
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	w.WriteHeader(http.StatusBadGateway)
	_, _ = w.Write([]byte(`{"code":502,"message":"` + errGone.Message + `"}`)) // The client may have gone.
}

// withIdentity adds the variables that E2B sets. They are not stored with the sandbox, since a fork has others.
func withIdentity(record *sandbox.Record, env map[string]string) map[string]string {
	all := map[string]string{"E2B_SANDBOX": "true", "E2B_SANDBOX_ID": record.ID, "E2B_TEMPLATE_ID": identityOf(*record).TemplateID}
	for name := range all {
		all[name] = cmp.Or(record.Env[name], all[name])
	}
	maps.Copy(all, env)
	return all
}

// fromHome has a relative path begin at the user's home, whatever the working directory is.
func fromHome(name string) string {
	if name == "" || name == "~" || strings.HasPrefix(name, "/") || strings.HasPrefix(name, "~/") {
		return name
	}
	return "~/" + name
}
