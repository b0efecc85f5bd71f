package test

import (
	"strings"
	"testing"

	"ramet/internal/app/server"
)

func TestDashboard(t *testing.T) {
	w := newInternet(t)
	s := startServer(t, w.options, func(o *server.Options) { o.Limits.MemoryMiB = 16384 })
	s.drive(nil, "node $DATA/dashboard/main.cjs")

	contains(t, s.script("/", "curl -sSL $RAMET_URL/; curl -sSL $RAMET_URL/dashboard"), "<title>Ramet</title>")
	head := s.script("/", "curl -sSI $RAMET_URL/dashboard/")
	contains(t, head, "Content-Security-Policy: default-src 'none'; script-src 'self';")
	equal(t, strings.Contains(head, "Set-Cookie"), false)
	equal(t, s.script("/", "curl -sS -o /dev/null -w '%{http_code}' $RAMET_URL/dashboard/README"), "404")
	contains(t, s.script("/", "RAMET_API_KEY=wrong ramet dashboard || true"), "not one of this server's")
	contains(t, s.script("/", "ramet create --name token >/dev/null; RAMET_API_KEY=$(ramet info token --json | grep -o 'access_token.*' | cut -d'\"' -f3) ramet dashboard || true"), "this token opens only")
}
