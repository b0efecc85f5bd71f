package test

import (
	"encoding/json"
	"testing"

	ramet "ramet/sdk/go"
)

// e2bApp serves testdata/app.py in a sandbox that E2B's route has made, and also returns its traffic token.
func (s *testServer) e2bApp(options string) (_ *visitor, trafficToken string) {
	var made struct{ SandboxID, TrafficAccessToken string }
	must(s.t, json.Unmarshal([]byte(s.script("/", `curl -fsS -H "X-API-Key: $RAMET_API_KEY" $RAMET_URL/sandboxes -d '`+options+`'`)), &made))
	b := &box{t: s.t, server: s, sandbox: s.Sandbox(made.SandboxID)}
	return b.serveApp("127.0.0.1", 8000, nil), made.TrafficAccessToken
}

func TestE2BPortsArePublicByDefaultOnlyOnLoopback(t *testing.T) {
	s := startServerProcess(t)
	usual, _ := s.e2bApp(`{}`)
	asked, _ := s.e2bApp(`{"network":{"allowPublicTraffic":true}}`)
	contains(t, usual.get("/"), "200 ")
	contains(t, usual.get("/", "X-Forwarded-For", "198.51.100.7"), "--e2b-public-ports")
	contains(t, asked.get("/", "X-Forwarded-For", "198.51.100.7"), "200 ")
	s.script("/", "ramet network "+usual.b.sandbox.ID+" --wake") // It sends back all that it was shown.
	contains(t, usual.get("/"), "200 ")

	restart := func(flags ...string) {
		s.kill()
		s.startProcess(flags...)
	}
	everywhere := "0.0.0.0" + s.url[len("http://127.0.0.1"):] // The tests' network namespace has only a loopback device.
	restart("--listen", everywhere, "--e2b-public-ports")
	contains(t, usual.get("/", "X-Forwarded-For", "198.51.100.7"), "200 ")
	restart("--listen", everywhere)
	contains(t, usual.get("/"), "401 Ramet: this port is private, since other machines can reach this server")
	contains(t, asked.get("/"), "200 ")
	equal(t, []bool{usual.b.describe().Network.Public, usual.b.visit(8000, nil).Public, asked.b.describe().Network.Public}, []bool{false, false, true})
	contains(t, s.script("/", `curl -fsS -H "X-API-Key: $RAMET_API_KEY" $RAMET_URL/sandboxes/`+usual.b.sandbox.ID), `"allowPublicTraffic":false`)

	// Each way that the refusal names works.
	later, token := s.e2bApp(`{}`)
	contains(t, later.get("/", "E2B-Traffic-Access-Token", token), "200 ")
	s.script("/", "ramet network "+later.b.sandbox.ID+" --public-port 8000")
	contains(t, later.get("/"), "200 ")
	contains(t, later.b.visit(8001, nil).get("/"), "401 ")
	usual.b.setNetwork(ramet.Network{Public: true})
	contains(t, usual.get("/"), "200 ")
}
