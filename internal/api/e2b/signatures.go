package e2b

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"hash"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"ramet/internal/api"
	"ramet/internal/api/access"
	"ramet/internal/project/apikey"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// guessesPerSecond also bounds the tokens that are tried for one signature.
const guessesPerSecond = 100_000

// sign returns a text that only this server could have made for some words.
func (h *Handler) sign(words ...string) string {
	mac := hmac.New(sha256.New, h.Vault.Derive("e2b"))
	_ = json.NewEncoder(mac).Encode(words) // Strings always encode.
	return hex.EncodeToString(mac.Sum(nil))
}

// signedBy returns a test of whether a token has signed a file's URL. Each use costs the same, however long the path.
func signedBy(r *http.Request) func(access.Grant) bool {
	query := r.URL.Query()
	operation := "read"
	if r.Method == http.MethodPost {
		operation = "write"
	}
	begun := sha256.New()
	_, _ = io.WriteString(begun, query.Get("path")+":"+operation+":"+query.Get("username")+":")
	end := strings.TrimSuffix(":"+query.Get("signature_expiration"), ":")
	given := strings.ReplaceAll(query.Get("signature"), " ", "+") // Some clients do not escape it.
	return func(grant access.Grant) bool {
		sum, _ := begun.(hash.Cloner).Clone() // SHA-256 always can.
		_, _ = io.WriteString(sum, grant.AccessToken()+end)
		return apikey.Same(given, "v1_"+base64.RawStdEncoding.EncodeToString(sum.Sum(nil)))
	}
}

// findSigner tries the tokens of the running sandboxes, those of this node first.
func (h *Handler) findSigner(r *http.Request) (access.Match, error) {
	here := h.Access.Search(h.Sandboxes.Running(), guessesPerSecond, signedBy(r))
	if here.Record != nil {
		return here, nil
	}
	others, err := h.Cluster.RunningElsewhere(r.Context())
	found := h.Access.Search(others, guessesPerSecond, signedBy(r))
	found.Tried += here.Tried
	return found, err
}

// identifySigned takes a file's signed URL, or else a token. Only on the host name of a sandbox does the URL say whose it is.
func (h *Handler) identifySigned(r *http.Request) (api.Caller, error) {
	query := r.URL.Query()
	switch {
	case !query.Has("signature"):
		return h.identifyToken(r)
	case query.Has("signature_expiration") && hasExpired(query.Get("signature_expiration")):
		return api.Caller{}, h.Reject(r, errdefs.New(errdefs.Unauthenticated, "signature is already expired"))
	case sandboxIDOf(r) != "":
		return h.identifyInside(r, func(record sandbox.Record) (access.Grant, error) { return h.verifySignature(r, record) })
	case h.guesses.Tokens() <= 0:
		return api.Caller{}, errdefs.New(errdefs.RateLimited, "too many wrong signatures have come; try again, or use the sandbox's own host name")
	}
	found, err := h.searchSignature(r)
	if err != nil {
		return api.Caller{}, h.Reject(r, err)
	}
	return h.Admit(r, api.TokenCaller(*found.Record, found.Grant))
}

// hasExpired takes a time in Unix seconds. A long one is refused, since each guess would have to hash it.
func hasExpired(expiration string) bool {
	const longest = 20
	seconds, err := strconv.ParseInt(expiration, 10, 64)
	return err != nil || len(expiration) > longest || seconds < time.Now().Unix()
}

// verifySignature checks a signed URL that names its sandbox.
func (h *Handler) verifySignature(r *http.Request, record sandbox.Record) (access.Grant, error) {
	found := h.Access.Search([]sandbox.Record{record}, guessesPerSecond, signedBy(r))
	if found.Record == nil {
		return access.Grant{}, errdefs.New(errdefs.Unauthenticated, "the signature is wrong, or the key that made it was revoked")
	}
	return found.Grant, h.Keys.Check(found.Grant.Holder)
}

// searchSignature checks a signed URL that names no sandbox. A wrong one uses up as many guesses as it has taken.
func (h *Handler) searchSignature(r *http.Request) (access.Match, error) {
	found, err := h.findSigner(r)
	if found.Record != nil {
		return found, h.Keys.Check(found.Grant.Holder)
	}
	h.guesses.ReserveN(time.Now(), min(found.Tried, guessesPerSecond))
	if err != nil {
		return access.Match{}, err
	}
	if found.Tried >= guessesPerSecond {
		return access.Match{}, errdefs.New(errdefs.Unauthenticated, "the signature is of none of the %d tokens that were tried; use the sandbox's own host name", found.Tried)
	}
	return access.Match{}, errdefs.New(errdefs.Unauthenticated, "the signature is wrong, the key that made it was revoked, or its sandbox is not running")
}

// signerOf returns the id of the sandbox whose token has signed a URL, or an empty string.
func (h *Handler) signerOf(r *http.Request) string {
	if r.URL.Path != "/files" || !r.URL.Query().Has("signature") || h.guesses.Tokens() <= 0 {
		return ""
	}
	found, _ := h.findSigner(r) // A wrong signature is counted when it is refused.
	if found.Record == nil {
		return ""
	}
	return found.Record.ID
}

// ProjectOf returns the project that a volume's token or an upload's URL names. It checks nothing.
func ProjectOf(r *http.Request) string {
	parts := strings.SplitN(api.Bearer(r), ".", 3)
	if len(parts) == 3 && parts[2] != "" {
		return parts[2]
	}
	return r.URL.Query().Get("project")
}

// ServeProbe tells an edge whether a signed URL is of a sandbox here.
func (h *Handler) ServeProbe(w http.ResponseWriter, r *http.Request) {
	status := http.StatusNotFound
	if r.URL.Query().Has("signature") {
		if _, err := h.identifySigned(r); err == nil {
			status = http.StatusNoContent
		}
	}
	w.WriteHeader(status)
}
