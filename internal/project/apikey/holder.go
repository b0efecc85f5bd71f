package apikey

import (
	"cmp"
	"time"

	"ramet/internal/sys/errdefs"
)

// OwnID stands for the server's own key, which has no id.
const OwnID = "admin"

// Holder is the key that something was given to, and with which that ends.
type Holder struct {
	// KeyID is empty for a token or a link of the first release, which names no key.
	// Any key that its project has had since a time may hold that, so it ends with the first of those.
	KeyID   string
	project string
	since   time.Time
}

// Holder returns the key as one.
func (k Key) Holder() Holder { return Holder{KeyID: cmp.Or(k.ID, OwnID)} }

// HolderOf returns the one that a token or a link names. That is for something which a project has had since a time.
func HolderOf(keyID, project string, since time.Time) Holder {
	return Holder{KeyID: keyID, project: project, since: since}
}

// Fingerprint is what a signature covers to be a holder's alone. It changes if the server's own key is replaced.
func (r *KeyStore) Fingerprint(holder Holder) string {
	if holder.KeyID == OwnID {
		return OwnID + " " + r.ownHash
	}
	if holder.KeyID == "" {
		return ""
	}
	return "key " + holder.KeyID
}

// Check returns why a holder's access has ended, or nil.
func (r *KeyStore) Check(holder Holder) error {
	if holder.KeyID == OwnID {
		return nil
	}
	known := r.current()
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

// Holders returns the ids of the keys that can be given tokens for a project's sandboxes, the newest first. The caller must not change them.
func (r *KeyStore) Holders(project string) []string { return r.current().holders[project] }

// watch is somebody who is told once that a holder's access has ended.
type watch struct {
	holder Holder
	end    func(error)
}

// Watch calls end, which must not block, as soon as a holder's access has ended. A call that has begun may outlast stop.
func (r *KeyStore) Watch(holder Holder, end func(cause error)) (stop func()) {
	w := &watch{holder, end}
	r.watches.Store(w, nil)
	r.endIfDue(w) // It may have ended since the caller checked.
	return func() { r.watches.Delete(w) }
}

func (r *KeyStore) endIfDue(w *watch) {
	cause := r.Check(w.holder)
	if cause == nil {
		return
	}
	if _, first := r.watches.LoadAndDelete(w); first {
		w.end(cause)
	}
}

// review tells those whose access has ended, and runs again when the next key expires.
func (r *KeyStore) review() {
	r.mu.Lock()
	r.expiry.Stop()
	if next := r.known.nextExpiry(); !next.IsZero() {
		r.expiry.Reset(time.Until(next))
	}
	r.mu.Unlock()
	r.watches.Range(func(w, _ any) bool {
		r.endIfDue(w.(*watch))
		return true
	})
}
