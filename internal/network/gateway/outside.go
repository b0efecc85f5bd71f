package gateway

import (
	"crypto/x509"
	"errors"

	"ramet/internal/network/egress"
	"ramet/internal/network/gateway/control"
	"ramet/internal/network/upstream"
)

// outside is what the operator has set for all sandboxes.
type outside struct {
	*upstream.Uplink
	ceiling   egress.Layer
	authority *authority
}

func newOutside(settings *control.Settings, roots *x509.CertPool) (*outside, error) {
	o := new(outside)
	var uplinkErr, ceilingErr, authorityErr error
	o.Uplink, uplinkErr = upstream.New(settings.Uplink, roots)
	o.ceiling, ceilingErr = settings.Ceiling.Layer("server", "")
	o.authority, authorityErr = newAuthority(settings.Authority, settings.AuthorityKey)
	return o, errors.Join(uplinkErr, ceilingErr, authorityErr)
}
