package portproxy

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"ramet/internal/api/access"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

const (
	// TokenHeader carries a token, since Authorization is the application's.
	TokenHeader = "X-Ramet-Token"
	// TrafficHeader is E2B's for the same.
	TrafficHeader = "E2b-Traffic-Access-Token"
	linkParameter = "ramet_link"
	// Browsers let no other host set the secureCookie. Only plain HTTP needs the plainCookie.
	secureCookie = "__Host-ramet_link"
	plainCookie  = "ramet_link"
)

// Link returns a URL that opens one port until a time.
func (d Domain) Link(sandboxID string, grant access.Grant, port uint16, until time.Time) string {
	return d.URL(sandboxID, port) + "/?" + linkParameter + "=" + pass(grant, port, until.Unix())
}

// pass is the value of a link's parameter, and of its cookie.
func pass(grant access.Grant, port uint16, until int64) string {
	return fmt.Sprintf("%d.%s", until, grant.Sign(fmt.Sprintf("link to %d until %d", port, until)))
}

// admission says for how long a visitor may use a private port.
type admission struct {
	access.Grant
	// until is zero for a token.
	until time.Time
}

var errLinkExpired = errdefs.New(errdefs.Unauthenticated, "the link has expired; `ramet url` makes a new one")

func (h *Handler) verifyPass(record sandbox.Record, port uint16, given string) (admission, error) {
	text, _, _ := strings.Cut(given, ".")
	until, _ := strconv.ParseInt(text, 10, 64) // The comparison then fails.
	grant, err := h.issuer.Verify(record, given, func(g access.Grant) string { return pass(g, port, until) })
	if err != nil {
		return admission{}, err
	}
	if time.Now().Unix() >= until {
		return admission{}, errLinkExpired
	}
	return admission{Grant: grant, until: time.Unix(until, 0)}, nil
}

// credentials are what a request has brought for Ramet.
type credentials struct {
	token, link string
	cookies     []string
}

// takeCredentials removes Ramet's credentials from a request, and leaves the rest of it byte for byte.
func takeCredentials(r *http.Request) credentials {
	return credentials{token: takeToken(r.Header), link: takeLink(r.URL), cookies: takeCookies(r.Header)}
}

func takeToken(header http.Header) string {
	token := cmp.Or(header.Get(TokenHeader), header.Get(TrafficHeader))
	header.Del(TokenHeader)
	header.Del(TrafficHeader)
	return token
}

func takeLink(address *url.URL) string {
	var link string
	var others []string
	for pair := range strings.SplitSeq(address.RawQuery, "&") {
		if value, isLink := strings.CutPrefix(pair, linkParameter+"="); isLink {
			link = value
		} else {
			others = append(others, pair)
		}
	}
	address.RawQuery = strings.Join(others, "&")
	return link
}

func takeCookies(header http.Header) []string {
	var own, others []string
	for pair := range strings.SplitSeq(strings.Join(header.Values("Cookie"), "; "), ";") {
		name, value, _ := strings.Cut(strings.TrimSpace(pair), "=")
		if isOwnCookie(name) {
			own = append(own, value)
		} else {
			others = append(others, pair)
		}
	}
	header.Del("Cookie")
	if strings.TrimSpace(strings.Join(others, "")) != "" {
		header.Set("Cookie", strings.TrimSpace(strings.Join(others, ";")))
	}
	return own
}

func isOwnCookie(name string) bool { return name == secureCookie || name == plainCookie }

// admit takes the first of a request's credentials that opens a private port. It gives a good link its cookie.
func (h *Handler) admit(w http.ResponseWriter, r *http.Request, record sandbox.Record, port uint16, c credentials) (admission, error) {
	var refusals []error
	if c.link != "" {
		admitted, err := h.verifyPass(record, port, c.link)
		if err == nil {
			h.setCookie(w, r, c.link, admitted.until)
			return admitted, nil
		}
		refusals = append(refusals, err)
	}
	if c.token != "" {
		grant, err := h.issuer.Verify(record, c.token, access.Grant.PortToken, access.Grant.TrafficToken, access.Grant.AccessToken)
		if err == nil {
			return admission{Grant: grant}, nil
		}
		refusals = append(refusals, err)
	}
	for _, cookie := range c.cookies {
		admitted, err := h.verifyPass(record, port, cookie)
		if err != nil {
			refusals = append(refusals, err)
			continue
		}
		if h.isFromElsewhere(r, record.ID) {
			return admission{}, errdefs.New(errdefs.PermissionDenied, "another site's page cannot use the cookie that opens this port")
		}
		return admitted, nil
	}
	if len(refusals) > 0 {
		return admission{}, refusals[0]
	}
	return admission{}, h.public.refusal(record, port)
}

func (h *Handler) setCookie(w http.ResponseWriter, r *http.Request, link string, until time.Time) {
	// Partitioned is what lets it work in another site's frame. Browsers count localhost as secure.
	cookie := http.Cookie{
		Name:        secureCookie,
		Value:       link,
		Path:        "/",
		MaxAge:      int(time.Until(until).Seconds()) + 1,
		HttpOnly:    true,
		Secure:      true,
		SameSite:    http.SameSiteNoneMode,
		Partitioned: true,
	}
	http.SetCookie(w, &cookie)
	if !h.isSecure(r) {
		cookie.Name = plainCookie
		cookie.Secure = false
		cookie.SameSite = http.SameSiteLaxMode
		cookie.Partitioned = false
		http.SetCookie(w, &cookie)
	}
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
