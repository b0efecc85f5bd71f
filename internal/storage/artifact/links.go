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

// SignLink returns what lets anyone read an artifact until a time, in seconds since 1970.
// The fingerprint is that of the key which asks. A link of the first release has none.
func (s *Service) SignLink(id string, expires int64, fingerprint string) string {
	mac := hmac.New(sha256.New, s.config.LinkKey)
	_, _ = fmt.Fprintf(mac, "%s %d", id, expires)
	if fingerprint != "" {
		_, _ = fmt.Fprintf(mac, " for %s", fingerprint)
	}
	return hex.EncodeToString(mac.Sum(nil)[:20])
}

// FollowLink returns the artifact that a link leads to. The caller must check that the link's key still works.
func (s *Service) FollowLink(ctx context.Context, id string, expires int64, fingerprint, signature string) (Record, error) {
	if !hmac.Equal([]byte(signature), []byte(s.SignLink(id, expires, fingerprint))) {
		return Record{}, errdefs.New(errdefs.PermissionDenied, "the link is not whole, or not of this server")
	} else if time.Now().Unix() >= expires {
		return Record{}, errdefs.New(errdefs.PermissionDenied, "the link has expired")
	}
	return s.find(ctx, id)
}
