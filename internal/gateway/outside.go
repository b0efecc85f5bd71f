package gateway

import (
	"crypto/x509"
	"errors"

	"ramet/internal/egress"
	"ramet/internal/gateway/control"
	"ramet/internal/uplink"
)

// outside is what the operator has set for all sandboxes.
type outside struct {
	*uplink.Uplink
	ceiling   egress.Layer
	authority *authority
}

func newOutside(settings *control.Settings, roots *x509.CertPool) (*outside, error) {
	o := new(outside)
	var uplinkErr, ceilingErr, authorityErr error
	o.Uplink, uplinkErr = uplink.New(settings.Uplink, roots)
	o.ceiling, ceilingErr = settings.Ceiling.Layer("server", "")
	o.authority, authorityErr = newAuthority(settings.Authority, settings.AuthorityKey)
	return o, errors.Join(uplinkErr, ceilingErr, authorityErr)
}
