package dashboard

import (
	"crypto/rand"
	"net/http"
	"slices"
	"sync"
	"time"

	"ramet/internal/api"
	"ramet/internal/api/dashboard/signin"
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

func (t *tickets) issuing(services *api.Services) api.Route {
	return api.Route{
		Operation: "dashboard.createTicket", Scope: apikey.Read, WriteError: refuse,
		Identify: func(r *http.Request) (api.Caller, error) { return services.Identify(r, api.Bearer(r)) },
		Handle: func(c *api.Call) error {
			return c.Reply(http.StatusCreated, map[string]string{"ticket": t.issue(api.Bearer(c.Request))})
		},
	}
}

// redeeming takes the ticket as its bearer token, and answers with the key if that still works.
func (t *tickets) redeeming(services *api.Services) api.Route {
	return api.Route{
		Operation: "dashboard.redeemTicket", Scope: apikey.Read, WriteError: refuse,
		Identify: func(r *http.Request) (api.Caller, error) {
			key, err := t.redeem(api.Bearer(r))
			if err != nil {
				return services.Admit(r, api.Caller{}, err)
			}
			r.Header.Set("Authorization", "Bearer "+key)
			return services.Identify(r, key)
		},
		Handle: func(c *api.Call) error {
			c.Header().Set("Cache-Control", "no-store")
			return c.Reply(http.StatusOK, map[string]string{"key": api.Bearer(c.Request)})
		},
	}
}

func refuse(c *api.Call, err *errdefs.Error) {
	_ = c.Reply(api.Status(err.Code), map[string]any{"code": err.Code, "message": err.Message}) // It can be encoded.
}
