package ramet

import (
	"fmt"
	"net/http"
	"strings"
)

// withoutRedirects returns a client that follows none. To follow one would turn a write into a GET, or take the key to another server.
func withoutRedirects(client *http.Client) *http.Client {
	plain := *client
	plain.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &plain
}

// redirection returns the refusal that an answer stands for if it is a redirect, and otherwise nil.
func (c *Client) redirection(response *http.Response) *Error {
	location, err := response.Location()
	if response.StatusCode/100 != 3 || err != nil {
		return nil
	}
	location.User, location.RawQuery, location.Fragment = nil, "", ""
	server, _, _ := strings.Cut(strings.TrimSuffix(location.String(), "/healthz"), api+"/")
	return &Error{
		Code: InvalidArgument, Field: "url", Status: response.StatusCode,
		Message: fmt.Sprintf("%s redirects to %.200s, and no redirect is followed; if that is your server, use it as the URL, such as in RAMET_URL", c.config.URL, server),
	}
}
