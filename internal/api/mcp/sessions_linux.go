package mcp

import (
	"context"
	"crypto/rand"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	protocol "github.com/modelcontextprotocol/go-sdk/mcp"

	"ramet/internal/api"
	"ramet/internal/project/apikey"
	"ramet/internal/project/fairshare"
	"ramet/internal/sys/errdefs"
	ramet "ramet/sdk/go"
)

const maxSessionsPerProject = 1000

// session is one client over HTTP. It ends when the client says so, when its key ends,
// or after the workspace's TTL with no request open.
type session struct {
	id, project, key string
	server           *protocol.Server
	workspace        *workspace
	route            *inProcess
	ending           sync.Once
	// stopWatching is for the watch on its key.
	stopWatching func()

	// Guarded by sessions.mu.
	requests int
	expiry   *time.Timer
}

func (s *session) isConnected() bool { return len(slices.Collect(s.server.Sessions())) > 0 }

// sessions has all sessions of a server.
type sessions struct {
	// node is the last part of each session's id, by which a fleet finds the session.
	node    string
	native  http.Handler
	buffers *fairshare.Buffers
	keys    *apikey.KeyStore
	log     *slog.Logger
	life    context.Context
	stop    context.CancelFunc

	mu        sync.Mutex
	byID      map[string]*session
	inProject map[string]int
}

func newSessions(services api.Services, native http.Handler) *sessions {
	all := &sessions{
		node:      services.Fleet.Name(),
		native:    native,
		buffers:   services.Buffers,
		keys:      services.Keys,
		log:       services.Log,
		byID:      make(map[string]*session),
		inProject: make(map[string]int),
	}
	all.life, all.stop = context.WithCancel(context.Background())
	return all
}

// begin returns a new session, which the call must leave.
func (all *sessions) begin(c *api.Call, options Options) (*session, error) {
	s := &session{
		id:       strings.TrimSuffix(rand.Text()+"."+all.node, "."),
		project:  c.Project,
		key:      api.Bearer(c.Request),
		route:    &inProcess{api: all.native, log: all.log},
		requests: 1,
	}
	s.route.address.Store(new(c.Request.RemoteAddr))
	client := ramet.NewClient(ramet.Config{URL: "http://ramet.invalid", APIKey: s.key, HTTPClient: &http.Client{Transport: s.route}})
	s.workspace = newWorkspace(all.life, client, options, all.buffers.Of(c.Project))
	s.server = newServer(s.workspace, func() string { return s.id })

	all.mu.Lock()
	defer all.mu.Unlock()
	if all.life.Err() != nil {
		return nil, errdefs.New(errdefs.Stopping, "the server is stopping")
	}
	if all.inProject[s.project] >= maxSessionsPerProject {
		s.workspace.stop()
		return nil, errdefs.New(errdefs.LimitReached, "a project has at most %d MCP sessions at a time", maxSessionsPerProject)
	}
	all.byID[s.id] = s
	all.inProject[s.project]++
	s.stopWatching = all.keys.Watch(c.Holder(), func(error) { go all.end(s) })
	return s, nil
}

// enter returns a session of the call's own key, which the call must leave.
func (all *sessions) enter(c *api.Call, id string) (*session, error) {
	all.mu.Lock()
	defer all.mu.Unlock()
	s := all.byID[id]
	if s == nil || !apikey.Same(s.key, api.Bearer(c.Request)) {
		return nil, errdefs.New(errdefs.NotFound, "this key has no such MCP session; it may have ended, or the server restarted, so connect again")
	}
	s.requests++
	if s.expiry != nil {
		s.expiry.Stop()
	}
	s.route.address.Store(new(c.Request.RemoteAddr))
	return s, nil
}

func (all *sessions) leave(s *session) {
	all.mu.Lock()
	defer all.mu.Unlock()
	s.requests--
	if s.requests == 0 && all.byID[s.id] != nil {
		s.expiry = time.AfterFunc(s.workspace.options.TTL, func() { all.end(s) })
	}
}

// end returns once the session's calls have stopped, and its sandboxes are deleted.
func (all *sessions) end(s *session) {
	s.ending.Do(func() {
		s.workspace.stop()
		for connection := range s.server.Sessions() {
			_ = connection.Close() // It reports only how the connection had ended.
		}
		if err := s.workspace.close(all.life); err != nil {
			all.log.Warn("an MCP session has ended", "project", s.project, "error", err)
		}
		all.mu.Lock()
		defer all.mu.Unlock()
		if s.expiry != nil {
			s.expiry.Stop()
		}
		s.stopWatching()
		delete(all.byID, s.id)
		all.inProject[s.project]--
	})
}

func (all *sessions) close() {
	all.mu.Lock()
	all.stop()
	open := slices.Collect(maps.Values(all.byID))
	all.mu.Unlock()
	for _, s := range open {
		all.end(s)
	}
}
