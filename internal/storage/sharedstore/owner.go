package sharedstore

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"ramet/internal/sys/hostfile"
)

// ErrCopied says that two copies of one data directory have used the store. Each takes for unused what only the other needs.
var ErrCopied = errors.New("another copy of this data directory uses the same store")

// owner is what a data directory remembers of its token in the store. Its copies have the same ID.
type owner struct {
	Version int    `json:"version"`
	ID      string `json:"id"`
	// Tokens has the token that was last seen in the store, and the one that was to replace it. A crash may leave either.
	Tokens []string `json:"tokens"`
}

const ownerVersion = 1

func (o owner) tokenObject() string { return "owners/" + o.ID + "/token" }

// copiedObject tells the copy whose token is the latest, and which would otherwise notice nothing.
func (o owner) copiedObject() string { return "owners/" + o.ID + "/copied" }

func readOwner(path string) (owner, error) {
	encoded, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return owner{Version: ownerVersion, ID: rand.Text()}, nil
	}
	if err != nil {
		return owner{}, err
	}
	var o owner
	if err := json.Unmarshal(encoded, &o); err != nil || o.Version != ownerVersion || o.ID == "" {
		return owner{}, fmt.Errorf("%s is damaged, or of a newer Ramet", path)
	}
	return o, nil
}

func (o owner) save(path string, tokens ...string) error {
	o.Tokens = tokens
	encoded, _ := json.Marshal(o) // Strings always encode.
	return hostfile.Replace(path, encoded)
}

// CheckSoleOwner must succeed before each collection of a single server. It keeps its state in a file of the data directory.
//
// Each call replaces a token in the store, so of two copies of the directory one soon finds a token that it has not written.
// From then on both get ErrCopied, until the operator removes the object that the error names.
func (s *Store) CheckSoleOwner(ctx context.Context, path string) error {
	o, err := readOwner(path)
	if err != nil {
		return err
	}
	token, err := s.objects.Get(ctx, o.tokenObject())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return s.objects.Unreachable(err)
	}
	found := string(token)
	if found != "" && !slices.Contains(o.Tokens, found) {
		if err := s.objects.Put(ctx, o.copiedObject(), []byte(ErrCopied.Error())); err != nil {
			return errors.Join(ErrCopied, s.objects.Unreachable(err))
		}
		// With the other's token, either copy can go on alone.
		if err := o.save(path, found); err != nil {
			return errors.Join(ErrCopied, err)
		}
	}
	isCopied, err := s.hasObject(ctx, o.copiedObject())
	if err != nil {
		return err
	}
	if isCopied {
		return fmt.Errorf("%w, so nothing is removed from it; once that copy is gone for good, delete the object %s", ErrCopied, o.copiedObject())
	}
	// A store that is full must still be cleared up.
	if err := s.replaceToken(ctx, o, path, found); err != nil && ctx.Err() == nil {
		s.config.Log.Warn("the server's token in "+s.config.Name+" could not be replaced", "error", err)
	}
	return nil
}

func (s *Store) replaceToken(ctx context.Context, o owner, path, found string) error {
	next := rand.Text()
	if err := o.save(path, found, next); err != nil {
		return err
	}
	return s.objects.Put(ctx, o.tokenObject(), []byte(next))
}
