package sources

import (
	"strings"
	"unicode"

	"ramet/internal/sys/errdefs"
)

// authSecret is a secret from which an Authorization header can be made.
type authSecret struct {
	id string
	// header makes the header's value from the secret's.
	header func(value string) string
}

// authorization is empty if the build has no secret for a source.
type authorization struct {
	// secretID is all that a cache key may have of the secret.
	secretID      string
	value, header string
}

func asItIs(value string) string { return value }

// findAuthorization uses the first of some secrets that the build has.
func (c Config) findAuthorization(candidates ...authSecret) (authorization, error) {
	for _, candidate := range candidates {
		content, found := c.Secrets[candidate.id]
		if !found {
			continue
		}
		value := strings.TrimSpace(string(content)) // A file usually ends in a line break.
		if strings.ContainsFunc(value, unicode.IsControl) {
			return authorization{}, errdefs.New(errdefs.Invalid, "the secret %.200s has a line break or another control character, which a header cannot", candidate.id)
		}
		return authorization{secretID: candidate.id, value: value, header: candidate.header(value)}, nil
	}
	return authorization{}, nil
}

var configEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

// quoted returns a value for the configuration file of curl or git. The text must have no control character.
func quoted(text string) string { return `"` + configEscaper.Replace(text) + `"` }
