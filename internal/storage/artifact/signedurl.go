package artifact

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"time"

	"ramet/internal/sys/errdefs"
)

// SignLink returns the signature of a download URL, which lets anyone read an artifact until expires, in seconds since 1970.
// The fingerprint is that of the API key which asks for the URL. A URL of release 0.1.0 has no fingerprint.
func (s *Service) SignLink(id string, expires int64, fingerprint string) string {
	mac := hmac.New(sha256.New, s.config.LinkKey)
	_, _ = fmt.Fprintf(mac, "%s %d", id, expires)
	if fingerprint != "" {
		_, _ = fmt.Fprintf(mac, " for %s", fingerprint)
	}
	return hex.EncodeToString(mac.Sum(nil)[:20])
}

// FollowLink returns the artifact that a signed download URL leads to.
// The caller must check that the API key with the fingerprint has not been revoked.
func (s *Service) FollowLink(ctx context.Context, id string, expires int64, fingerprint, signature string) (Record, error) {
	if !hmac.Equal([]byte(signature), []byte(s.SignLink(id, expires, fingerprint))) {
		return Record{}, errdefs.New(errdefs.PermissionDenied, "the link is not whole, or not of this server")
	}
	if time.Now().Unix() >= expires {
		return Record{}, errdefs.New(errdefs.PermissionDenied, "the link has expired")
	}
	return s.find(ctx, id)
}
