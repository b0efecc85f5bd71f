package controller

import (
	"regexp"
	"slices"
	"strings"

	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// mask stands for a literal part of a header's value, whatever its length.
const mask = "********"

var (
	scheme = regexp.MustCompile(`(?i)^(Bearer|Basic|Token) `)
	// credentialHeader matches the names whose literal values are starred out of a host's answers. Others may be ordinary words there.
	credentialHeader = regexp.MustCompile(`(?i)authorization|cookie|api-?key|secret|password|(auth|access|private|session|security)-token`)
)

// maskValue leaves only a scheme and the names of secrets, since any other part may be a credential.
func maskValue(value string) string {
	masked := scheme.FindString(value)
	rest := value[len(masked):]
	references := append(secretReference.FindAllString(rest, -1), "")
	for i, literal := range secretReference.Split(rest, -1) {
		if literal != "" {
			masked += mask
		}
		masked += references[i]
	}
	return masked
}

// literalCredentials returns the literal parts of a header's value, if its name suggests that they are credentials.
func literalCredentials(name, value string) []string {
	if !credentialHeader.MatchString(name) {
		return nil
	}
	return secretReference.Split(scheme.ReplaceAllString(value, ""), -1)
}

// MaskedValue returns as much of a header's value as a caller may see.
func (s *Service) MaskedValue(project string, h sandbox.Header) (string, error) {
	value, err := s.headerValue(project, h)
	return maskValue(value), err
}

// Unmask replaces each wanted header that a caller has sent back masked with the present header that it stands for.
func (s *Service) Unmask(project string, wanted, present []sandbox.Header) error {
	for i, h := range wanted {
		if !strings.Contains(h.Value, mask) {
			continue
		}
		found := slices.IndexFunc(present, func(old sandbox.Header) bool {
			if !old.IsFor(h.Host, h.Name) {
				return false
			}
			shown, err := s.MaskedValue(project, old)
			return err == nil && shown == h.Value
		})
		if found < 0 {
			return errdefs.Field("network.rules", "the value of %.100s for %.100s is masked, and this sandbox has no such header to keep; give the real value", h.Name, h.Host)
		}
		wanted[i] = present[found]
	}
	return nil
}
