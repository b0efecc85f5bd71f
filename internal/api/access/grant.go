// Package access ties what a key obtains to that key: the tokens of sandboxes, and the requests in progress.
//
// No token is stored. Each is derived from the sandbox's secret, the server's and the key, and ends in the key's id.
// So each node can check it, and one key's end leaves the others' tokens as they are.
package access

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"

	"ramet/internal/project/apikey"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// keySeparator comes before the key's id, at the end of a token or a signature.
const keySeparator = "_of_"

// Grant is one key's access to one sandbox.
type Grant struct {
	Holder apikey.Holder
	// secret is the access token, without its key's id.
	secret string
}

func (g Grant) withKeyID(text string) string {
	if g.Holder.KeyID == "" {
		return text
	}
	return text + keySeparator + g.Holder.KeyID
}

// AccessToken opens the sandbox's commands, code, files and ports. It begins with the sandbox's id and an underscore.
func (g Grant) AccessToken() string { return g.withKeyID(g.secret) }

// Sign returns a text that only the holder of the access token could have made for a purpose.
func (g Grant) Sign(purpose string) string { return g.withKeyID(mac([]byte(g.secret), purpose)) }

// PortToken opens the sandbox's port URLs, and nothing else.
func (g Grant) PortToken() string { return g.Sign("ports") }

// TrafficToken is the same for E2B's clients, which also send it, and no other, on the routes of code contexts.
func (g Grant) TrafficToken() string { return g.Sign("ports and contexts") }

func mac(key []byte, text string) string {
	sum := hmac.New(sha256.New, key)
	sum.Write([]byte(text))
	return hex.EncodeToString(sum.Sum(nil)[:20])
}

// Issuer makes and checks grants.
type Issuer struct {
	Keys *apikey.KeyStore
	// Secret is the same on all nodes, and is not in the database. Without it, whoever had a token of the first release could derive all others.
	Secret []byte
	// IsFirstRelease, if set, reports whether a node of the fleet runs the first release, and so knows only tokens that name no key.
	IsFirstRelease func(node string) bool
}

// Issue returns the grant to give to a holder. The sandbox must not have ended.
func (i *Issuer) Issue(record sandbox.Record, holder apikey.Holder) Grant {
	if i.IsFirstRelease != nil && i.IsFirstRelease(record.Node) {
		return i.grantOf(record, "")
	}
	return i.grantOf(record, holder.KeyID)
}

func (i *Issuer) grantOf(record sandbox.Record, keyID string) Grant {
	holder := apikey.HolderOf(keyID, record.Project, record.CreatedAt)
	if keyID == "" { // The first release gave the sandbox's secret itself to every key.
		return Grant{Holder: holder, secret: record.Token}
	}
	return Grant{Holder: holder, secret: record.ID + "_" + mac(i.Secret, record.Token+" "+i.Keys.Fingerprint(holder))}
}

// ErrWrong is for a text that no grant has made.
var ErrWrong = errdefs.New(errdefs.Unauthenticated, "the token or the link is wrong, or its sandbox has ended")

// Verify returns the grant of which a text is one of the forms, unless its key has ended.
func (i *Issuer) Verify(record sandbox.Record, given string, forms ...func(Grant) string) (Grant, error) {
	_, keyID, _ := strings.Cut(given, keySeparator)
	grant := i.grantOf(record, keyID)
	isGiven := func(form func(Grant) string) bool { return apikey.Same(given, form(grant)) }
	if record.Token == "" || !slices.ContainsFunc(forms, isGiven) {
		return Grant{}, ErrWrong
	}
	if err := i.Keys.Check(grant.Holder); err != nil {
		return Grant{}, err
	}
	return grant, nil
}

// Match is the result of a search.
type Match struct {
	// Record is nil if nothing has matched.
	Record *sandbox.Record
	Grant  Grant
	Tried  int
}

// Search is for a signature that names no key. It tries at most a number of grants, whether or not their keys still work.
// Each sandbox has one turn in each round, so that a project with many keys cannot use up the tries of another.
func (i *Issuer) Search(records []sandbox.Record, most int, matches func(Grant) bool) Match {
	var left []*sandbox.Record
	for n := range records {
		if records[n].Token != "" {
			left = append(left, &records[n])
		}
	}
	tried := 0
	for round := 0; len(left) > 0; round++ {
		next := left[:0]
		for _, record := range left {
			if tried == most {
				return Match{Tried: tried}
			}
			keyID := "" // The last turn is for the token of the first release.
			if holders := i.Keys.Holders(record.Project); round < len(holders) {
				keyID = holders[round]
				next = append(next, record)
			}
			tried++
			if grant := i.grantOf(*record, keyID); matches(grant) {
				return Match{Record: record, Grant: grant, Tried: tried}
			}
		}
		left = next
	}
	return Match{Tried: tried}
}
