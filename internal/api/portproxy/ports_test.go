package portproxy

import (
	"net"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"ramet/internal/api/access"
	"ramet/internal/project/apikey"
	"ramet/internal/sandbox"
)

const someID = "sb00aaaaaaaaaaaaaaaaaaaa"

func TestDomains(t *testing.T) {
	for text, want := range map[string]string{
		"": "http://80-ID.localhost:7070", "Example.com": "http://80-ID.example.com:7070", "example.com:80": "http://80-ID.example.com",
		"https://example.com/": "https://80-ID.example.com", "https://example.com:8443": "https://80-ID.example.com:8443",
		"127.0.0.1": "", "*.example.com": "", "ftp://example.com": "", "https://example.com/path": "",
	} {
		if d, err := ParseDomain(text, false, 7070); (err != nil) != (want == "") || (err == nil && d.URL("ID", 80) != want) {
			t.Errorf("%q: got %s, %v; want %q", text, d.URL("ID", 80), err, want)
		}
	}
}

func TestOnlyLoopbackUnderLocalhostIsNotExposed(t *testing.T) {
	for server, want := range map[[2]string]bool{
		{"127.0.0.1", "localhost"}: false, {"::1", "ramet.localhost"}: false,
		{"0.0.0.0", "localhost"}: true, {"::", "localhost"}: true, {"192.0.2.1", "localhost"}: true, {"127.0.0.1", "example.com"}: true, {"127.0.0.1", "notlocalhost"}: true,
	} {
		if IsExposed(&net.TCPAddr{IP: net.ParseIP(server[0])}, Domain{Name: server[1]}) != want {
			t.Errorf("%v: want %v", server, want)
		}
	}
}

func FuzzHosts(f *testing.F) {
	f.Add("80-" + someID + ".example.com:1")
	f.Add("99999-" + someID + ".localhost")
	f.Fuzz(func(t *testing.T, host string) {
		if to, _ := (Domain{Name: "example.com"}).siteOf(host); to.port != 0 && !strings.Contains(strings.ToLower(host), "-"+to.sandboxID+".") {
			t.Fatalf("%q leads to %+v", host, to)
		}
	})
}

func FuzzCredentials(f *testing.F) {
	record := sandbox.Record{ID: someID, Token: "token"}
	h := &Handler{issuer: &access.Issuer{Keys: new(apikey.KeyStore)}}
	opens := func(port uint16, text string) bool {
		_, err := h.verifyPass(record, port, text)
		return err == nil
	}
	good := pass(h.issuer.Issue(record, apikey.Key{}.Holder()), 80, time.Date(2100, 1, 1, 0, 0, 0, 0, time.UTC).Unix())
	f.Add("a=1&"+linkParameter+"="+good, "a=1; "+secureCookie+"="+good+"; Domain=a")
	f.Fuzz(func(t *testing.T, query, cookie string) {
		request := &http.Request{URL: &url.URL{RawQuery: query}, Header: http.Header{"Cookie": {cookie}}}
		given := takeCredentials(request)
		for _, text := range append(given.cookies, given.link) {
			if opens(80, text) != (text == good) || opens(81, text) {
				t.Fatalf("%q opens the port", text)
			}
		}
		if left := takeCredentials(request); left.link != "" || left.cookies != nil {
			t.Fatalf("the sandbox would see %+v", left)
		}
		answer := http.Header{"Set-Cookie": {cookie}}
		confineCookies(answer)
		for _, set := range (&http.Response{Header: answer}).Cookies() {
			if set.Domain != "" || isOwnCookie(set.Name) {
				t.Fatalf("the sandbox could set %v", set)
			}
		}
	})
}
