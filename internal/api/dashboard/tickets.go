package dashboard

import (
	"crypto/rand"
	"net/http"
	"slices"
	"sync"
	"time"

	"ramet/internal/api"
	"ramet/internal/api/dashboard/signin"
	"ramet/internal/fleet/routing"
	"ramet/internal/project/apikey"
	"ramet/internal/sys/errdefs"
)

// maxTickets is per key. A further one replaces the oldest.
const maxTickets = 16

type ticket struct {
	id, key   string
	expiresAt time.Time
}

// tickets are only in memory, since the server stores no key.
type tickets struct {
	mu   sync.Mutex
	open []ticket
}

func (t *tickets) issue(key string) string {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.open = slices.DeleteFunc(t.open, func(old ticket) bool { return time.Now().After(old.expiresAt) })
	var own []int
	for i, old := range t.open {
		if apikey.Same(old.key, key) {
			own = append(own, i)
		}
	}
	if len(own) == maxTickets {
		t.open = slices.Delete(t.open, own[0], own[0]+1)
	}
	id := rand.Text()
	t.open = append(t.open, ticket{id, key, time.Now().Add(signin.TicketLife)})
	return id
}

func (t *tickets) redeem(id string) (key string, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	i := slices.IndexFunc(t.open, func(open ticket) bool { return apikey.Same(open.id, id) })
	if i < 0 || time.Now().After(t.open[i].expiresAt) {
		return "", errdefs.New(errdefs.Unauthenticated, "this link was used already, or has expired; `ramet dashboard` prints a new one")
	}
	key = t.open[i].key
	t.open = slices.Delete(t.open, i, i+1)
	return key, nil
}

// registerTickets sends both routes to the leader, since a ticket exists only on the node that issued it.
func (h *Handler) registerTickets() {
	h.services.Register(h.mux, api.Route{
		Operation: "dashboard.createTicket", Pattern: "POST " + signin.TicketsPath, Handle: h.createTicket,
		Scope: apikey.Read, Routing: routing.ToLeader,
		Identify: h.services.IdentifyBearer, WriteError: writeError,
	})
	h.services.Register(h.mux, api.Route{
		Operation: "dashboard.redeemTicket", Pattern: "POST " + signin.Page + "key", Handle: replyWithKey,
		Scope: apikey.Read, Routing: routing.ToLeader,
		Identify: h.identifyTicket, WriteError: writeError,
	})
}

func (h *Handler) createTicket(c *api.Call) error {
	ticket := h.tickets.issue(api.Bearer(c.Request))
	return c.Reply(http.StatusCreated, map[string]string{"ticket": ticket})
}

// identifyTicket replaces the ticket in a request's bearer token with the ticket's key, which must still work.
func (h *Handler) identifyTicket(r *http.Request) (api.Caller, error) {
	key, err := h.tickets.redeem(api.Bearer(r))
	if err != nil {
		return api.Caller{}, h.services.Reject(r, err)
	}
	r.Header.Set("Authorization", "Bearer "+key)
	return h.services.Identify(r, key)
}

func replyWithKey(c *api.Call) error {
	c.Header().Set("Cache-Control", "no-store")
	return c.Reply(http.StatusOK, map[string]string{"key": api.Bearer(c.Request)})
}

func writeError(c *api.Call, err *errdefs.Error) {
	_ = c.Reply(api.Status(err.Code), map[string]any{"code": err.Code, "message": err.Message}) // It can be encoded.
}
