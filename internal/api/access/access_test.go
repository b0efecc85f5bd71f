package access_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"ramet/internal/api/access"
	"ramet/internal/database"
	"ramet/internal/project/apikey"
	"ramet/internal/sandbox"
)

var operator = apikey.Key{Project: apikey.DefaultProject, Admin: true}

func must(t interface{ Fatal(...any) }, err error) {
	if err != nil {
		t.Fatal(err)
	}
}

func openStore(t *testing.T) *database.DB {
	records, err := database.Open(t.Context(), t.TempDir()+"/db")
	must(t, err)
	t.Cleanup(func() { must(t, records.Close()) })
	return records
}

func issuerOn(t *testing.T, records *database.DB, ownKey string) *access.Issuer {
	ring, err := apikey.Open(t.Context(), records.Keys, ownKey)
	must(t, err)
	return &access.Issuer{Keys: ring, Secret: []byte("secret")}
}

func recordOf(project string) sandbox.Record {
	return sandbox.Record{ID: "sb" + project, Project: project, Token: "sb" + project + "_seed", CreatedAt: time.Now()}
}

// Keys are made and revoked at one node. There, and at another that reads the store, a token and a watch last exactly as long as their key.
func TestTokensLastAsLongAsTheirKeys(t *testing.T) {
	records := openStore(t)
	here, there, record, ctx := issuerOn(t, records, "own"), issuerOn(t, records, "own"), recordOf(apikey.DefaultProject), t.Context()
	type model struct {
		apikey.Key
		maker         *model
		token         string
		ended, wasCut bool
	}
	rapid.Check(t, func(t *rapid.T) {
		own := &model{Key: operator}
		var all []*model
		var works func(*model) bool
		works = func(m *model) bool { return m == own || (!m.ended && works(m.maker)) }
		var isBelow func(m, other *model) bool
		isBelow = func(m, other *model) bool { return m != own && (m.maker == other || isBelow(m.maker, other)) }
		for range 6 {
			live := slices.DeleteFunc(slices.Clone(all), func(m *model) bool { return !works(m) })
			caller := rapid.SampledFrom(append(live, own)).Draw(t, "caller")
			if len(live) > 0 && rapid.IntRange(0, 2).Draw(t, "step") == 0 {
				target, keep := rapid.SampledFrom(live).Draw(t, "target"), rapid.Bool().Draw(t, "keep")
				must(t, here.Keys.Revoke(ctx, caller.Key, target.ID, apikey.RevokeOptions{KeepMade: keep}))
				for _, m := range live {
					if (keep && m.maker == target) || (m == caller && isBelow(m, target)) {
						m.maker = target.maker
					}
				}
				target.ended = true
			} else {
				key, _, err := here.Keys.Create(ctx, caller.Key, apikey.Key{Admin: true})
				must(t, err)
				must(t, there.Keys.Reload(ctx))
				m := &model{Key: key, maker: caller, token: here.Issue(record, key.Holder()).AccessToken()}
				there.Keys.Watch(key.Holder(), func(error) { m.wasCut = true })
				all = append(all, m)
			}
			must(t, there.Keys.Reload(ctx))
			for i, m := range all {
				_, errHere := here.Verify(record, m.token, access.Grant.AccessToken)
				_, errThere := there.Verify(record, m.token, access.Grant.AccessToken)
				if (errHere == nil) != works(m) || (errThere == nil) != works(m) || m.wasCut == works(m) {
					t.Fatalf("key %d should work: %v; got %v, %v, cut: %v", i, works(m), errHere, errThere, m.wasCut)
				}
			}
		}
		for _, m := range all {
			if works(m) {
				must(t, here.Keys.Revoke(ctx, operator, m.ID, apikey.RevokeOptions{}))
				m.ended = true
			}
		}
	})
}

func TestTokensEndWhenTheServersOwnKeyIsReplaced(t *testing.T) {
	records, record := openStore(t), recordOf(apikey.DefaultProject)
	token := issuerOn(t, records, "old").Issue(record, operator.Holder()).AccessToken()
	for ownKey, want := range map[string]error{"old": nil, "new": access.ErrWrong} {
		if _, err := issuerOn(t, records, ownKey).Verify(record, token, access.Grant.AccessToken); !errors.Is(err, want) {
			t.Errorf("with the key %q: %v", ownKey, err)
		}
	}
}

func TestAProjectWithManyKeysCannotUseUpASearch(t *testing.T) {
	issuer := issuerOn(t, openStore(t), "own")
	var last apikey.Key
	for _, project := range append(slices.Repeat([]string{"large"}, 10), "small") {
		var err error
		last, _, err = issuer.Keys.Create(t.Context(), operator, apikey.Key{Project: project})
		must(t, err)
	}
	running := []sandbox.Record{recordOf("large"), recordOf("small")}
	token := issuer.Issue(running[1], last.Holder()).AccessToken()
	if found := issuer.Search(running, 5, func(g access.Grant) bool { return g.AccessToken() == token }); found.Record != &running[1] {
		t.Errorf("got %+v", found)
	}
	if found := issuer.Search(running, 5, func(access.Grant) bool { return false }); found.Tried != 5 {
		t.Errorf("got %+v", found)
	}
}

// A handler that heeds no context and puts its deadline off, as a download from a file does, cannot go on after a cut.
func TestACutStopsAnyWriter(t *testing.T) {
	for _, http2 := range []bool{false, true} {
		begun, ended := make(chan *access.Request, 1), make(chan error, 1)
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			request := access.Begin(w, r)
			defer request.Finish()
			begun <- request
			var err error
			for err == nil {
				_ = http.NewResponseController(request).SetWriteDeadline(time.Now().Add(time.Hour))
				_, err = fmt.Fprintf(request, "%65536s", "")
			}
			ended <- err
			panic(http.ErrAbortHandler)
		}))
		server.EnableHTTP2 = http2
		server.StartTLS()
		response, err := server.Client().Get(server.URL)
		must(t, err)
		(<-begun).Cut(errors.New("cut"))
		if <-ended == nil { // The write fails even while nobody reads.
			t.Error("the handler has ended without an error")
		}
		if _, err := io.Copy(io.Discard, response.Body); err == nil {
			t.Error("the answer looks whole")
		}
		_ = response.Body.Close()
		server.Close()
	}
}
