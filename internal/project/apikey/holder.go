package apikey

import (
	"cmp"
	"time"

	"ramet/internal/sys/errdefs"
)

// OwnID stands for the server's own key, which has no id.
const OwnID = "admin"

// Holder is the key to which a token, a link or a session was given. That access ends with the key.
type Holder struct {
	// KeyID is empty for a token or a link of the first release, which names no key. Any key that
	// the project has had since a time may hold such a token, so the token ends with the first of them.
	KeyID   string
	project string
	since   time.Time
}

// Holder returns the key as a holder.
func (k Key) Holder() Holder { return Holder{KeyID: cmp.Or(k.ID, OwnID)} }

// HolderOf returns the holder that a token or a link names. The token is for something that a project has had since a time.
func HolderOf(keyID, project string, since time.Time) Holder {
	return Holder{KeyID: keyID, project: project, since: since}
}

// Fingerprint returns what a signature must cover to be valid for one holder alone. It changes if the server's own key is replaced.
func (s *KeyStore) Fingerprint(holder Holder) string {
	switch holder.KeyID {
	case OwnID:
		return OwnID + " " + s.ownHash
	case "":
		return ""
	}
	return "key " + holder.KeyID
}

// Check returns why a holder's access has ended, or nil.
func (s *KeyStore) Check(holder Holder) error {
	if holder.KeyID == OwnID {
		return nil
	}
	known := s.current()
	if holder.KeyID == "" {
		if known.lastEnd(holder.project).Before(holder.since) {
			return nil
		}
		return errdefs.New(errdefs.Unauthenticated, "this token or link is from before the server's upgrade, and a key that may have held it has ended; get a new one")
	}
	key, found := known.byID[holder.KeyID]
	if !found {
		return errdefs.New(errdefs.Unauthenticated, "key %.40s was revoked, and all that it obtained has ended with it; use another key, or a token or link from one", holder.KeyID)
	}
	if key.hasExpired() {
		return errdefs.New(errdefs.Unauthenticated, "key %s expired at %s, and all that it obtained has ended with it; use another key, or a token or link from one",
			key.ID, key.ExpiresAt.Format(time.RFC3339))
	}
	return nil
}

// Holders returns the ids of the keys that can be given tokens for a project's sandboxes, the newest first. The caller must not change the list.
func (s *KeyStore) Holders(project string) []string { return s.current().holders[project] }

// watch waits for the end of a holder's access.
type watch struct {
	holder Holder
	end    func(error)
}

// Watch calls end once, as soon as a holder's access has ended. end must not block. A call that has begun may outlast stop.
func (s *KeyStore) Watch(holder Holder, end func(cause error)) (stop func()) {
	w := &watch{holder: holder, end: end}
	s.watches.Store(w, nil)
	s.checkWatch(w) // The access may have ended since the caller checked it.
	return func() { s.watches.Delete(w) }
}

func (s *KeyStore) checkWatch(w *watch) {
	cause := s.Check(w.holder)
	if cause == nil {
		return
	}
	if _, isFirst := s.watches.LoadAndDelete(w); isFirst {
		w.end(cause)
	}
}

// checkWatches ends the watches whose access has ended. It runs again when the next key expires.
func (s *KeyStore) checkWatches() {
	s.scheduleNextExpiry()
	for w := range s.watches.Range {
		s.checkWatch(w.(*watch))
	}
}

func (s *KeyStore) scheduleNextExpiry() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.expiry.Stop()
	if next := s.known.nextExpiry(); !next.IsZero() {
		s.expiry.Reset(time.Until(next))
	}
}
