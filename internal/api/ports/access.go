package ports

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"ramet/internal/fault"
	"ramet/internal/keys"
	"ramet/internal/sandbox"
)

const (
	// TokenHeader carries a token, since Authorization is the application's.
	TokenHeader = "X-Ramet-Token"
	// TrafficHeader is E2B's for the same.
	TrafficHeader = "E2b-Traffic-Access-Token"
	linkParameter = "ramet_link"
	// Browsers let no other host set the first. Only plain HTTP needs the second.
	secureCookie, plainCookie = "__Host-ramet_link", "ramet_link"
)

// Link returns a URL that opens one port until a time.
func (d Domain) Link(record sandbox.Record, port uint16, until time.Time) string {
	return d.URL(record.ID, port) + "/?" + linkParameter + "=" + pass(record, port, until.Unix())
}

func pass(record sandbox.Record, port uint16, until int64) string {
	return fmt.Sprintf("%d.%s", until, record.Sign(fmt.Sprintf("link to %d until %d", port, until)))
}

// timeLeft is not positive for a pass that is forged, or has expired.
func timeLeft(record sandbox.Record, port uint16, given string) time.Duration {
	text, _, _ := strings.Cut(given, ".")
	if until, err := strconv.ParseInt(text, 10, 64); err == nil && keys.Same(given, pass(record, port, until)) {
		return time.Until(time.Unix(until, 0))
	}
	return 0
}

// credentials are what a request has brought for Ramet.
type credentials struct {
	token, link string
	cookies     []string
}

// takeCredentials also removes them, and leaves the rest of the request byte for byte.
func takeCredentials(r *http.Request) (c credentials) {
	c.token = cmp.Or(r.Header.Get(TokenHeader), r.Header.Get(TrafficHeader))
	r.Header.Del(TokenHeader)
	r.Header.Del(TrafficHeader)
	r.URL.RawQuery = strings.Join(slices.DeleteFunc(strings.Split(r.URL.RawQuery, "&"), func(pair string) bool {
		link, is := strings.CutPrefix(pair, linkParameter+"=")
		if is {
			c.link = link
		}
		return is
	}), "&")
	others := slices.DeleteFunc(strings.Split(strings.Join(r.Header.Values("Cookie"), "; "), ";"), func(pair string) bool {
		name, value, _ := strings.Cut(strings.TrimSpace(pair), "=")
		if isOwnCookie(name) {
			c.cookies = append(c.cookies, value)
		}
		return isOwnCookie(name)
	})
	if r.Header.Del("Cookie"); strings.TrimSpace(strings.Join(others, "")) != "" {
		r.Header.Set("Cookie", strings.TrimSpace(strings.Join(others, ";")))
	}
	return c
}

func isOwnCookie(name string) bool { return name == secureCookie || name == plainCookie }

// admit says why a request may not reach a private port. It gives a good link its cookie.
func (h *Handler) admit(w http.ResponseWriter, r *http.Request, record sandbox.Record, port uint16, c credentials) error {
	if left := timeLeft(record, port, c.link); left > 0 {
		// Partitioned is what lets it work in another site's frame. Browsers count localhost as secure.
		cookie := http.Cookie{
			Name: secureCookie, Value: c.link, Path: "/", MaxAge: int(left.Seconds()) + 1, HttpOnly: true, Secure: true, SameSite: http.SameSiteNoneMode, Partitioned: true,
		}
		if http.SetCookie(w, &cookie); !h.isSecure(r) {
			cookie.Name, cookie.Secure, cookie.SameSite, cookie.Partitioned = plainCookie, false, http.SameSiteLaxMode, false
			http.SetCookie(w, &cookie)
		}
		return nil
	}
	switch {
	case record.Token != "" && (keys.Same(c.token, record.PortToken()) || keys.Same(c.token, record.TrafficToken()) || keys.Same(c.token, record.Token)):
		return nil
	case !slices.ContainsFunc(c.cookies, func(cookie string) bool { return timeLeft(record, port, cookie) > 0 }):
		if c.token != "" || c.link != "" || c.cookies != nil {
			return fault.New(fault.Unauthenticated, "the token or the link is wrong, or has expired")
		}
		return fault.New(fault.Unauthenticated, "this port is private: open it with a signed link, or send its token in the header %s", TokenHeader)
	case h.isFromElsewhere(r, record.ID):
		return fault.New(fault.PermissionDenied, "another site's page cannot use the cookie that opens this port")
	}
	return nil
}

// isFromElsewhere reports whether a page that is not the sandbox's own has made
// the request, other than by linking to it. To a browser, all sandboxes are one site.
func (h *Handler) isFromElsewhere(r *http.Request, sandboxID string) bool {
	from := r.Header.Get("Origin")
	if from == "" {
		if site := r.Header.Get("Sec-Fetch-Site"); isNavigation(r) || (site != "same-site" && site != "cross-site") {
			return false
		}
		from = r.Header.Get("Referer")
	}
	page, err := url.Parse(from)
	if err != nil {
		return true
	}
	of, _ := h.domain.siteOf(page.Host)
	return (of.sandboxID != sandboxID || of.port == 0) && r.Header.Get("Sec-Fetch-Site") != "same-origin"
}

func isNavigation(r *http.Request) bool {
	return r.Method == http.MethodGet && r.Header.Get("Sec-Fetch-Mode") == "navigate"
}

// confineCookies keeps a sandbox's cookies to its own host, and away from Ramet's.
func confineCookies(header http.Header) {
	var kept []string
	for _, cookie := range header["Set-Cookie"] {
		parts := strings.Split(cookie, ";")
		nameOf := func(part string) string {
			name, _, _ := strings.Cut(part, "=")
			return strings.TrimSpace(name)
		}
		if !isOwnCookie(nameOf(parts[0])) {
			attributes := slices.DeleteFunc(parts[1:], func(part string) bool { return strings.EqualFold(nameOf(part), "domain") })
			kept = append(kept, strings.Join(append(parts[:1], attributes...), ";"))
		}
	}
	header["Set-Cookie"] = kept
	header.Del("Clear-Site-Data") // It would clear the cookies of the whole domain.
}
