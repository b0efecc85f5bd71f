package secrets_test

import (
	"bytes"
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"ramet/internal/database"
	"ramet/internal/project/secrets"
	"ramet/internal/sys/errdefs"
)

func TestAValueOpensOnlyWithItsKeyAndItsHosts(t *testing.T) {
	must := func(_ any, err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	ctx := t.Context()
	records, err := database.Open(ctx, filepath.Join(t.TempDir(), "db"))
	must(nil, err)
	defer func() { must(nil, records.Close()) }()
	open := func(letter string) (*secrets.Vault, []byte) {
		vault, err := secrets.Open(records.Secrets, []byte(strings.Repeat(letter, secrets.MinKeyBytes)))
		must(nil, err)
		authority, _, err := vault.Authority()
		must(nil, err)
		return vault, authority
	}
	first, authority := open("a")
	must(first.Put(ctx, secrets.Secret{Project: "p", Name: "n", Binding: secrets.Binding{Hosts: []string{"a.test"}}}, "value"))

	again, sameAuthority := open("a")
	if _, value, err := again.Reveal(ctx, "p", "n"); value != "value" || !bytes.Equal(authority, sameAuthority) {
		t.Fatalf("the same key gives %q, %v, or another authority", value, err)
	}
	other, otherAuthority := open("b")
	if _, _, err := other.Reveal(ctx, "p", "n"); !errdefs.Is(err, errdefs.Conflict) || bytes.Equal(authority, otherAuthority) {
		t.Fatalf("another key gives %v, or the same authority", err)
	}
	stored, err := records.Secrets.Secrets(ctx, "p", "n")
	stored[0].Hosts = []string{"evil.test:443"}
	must(nil, errors.Join(err, records.Secrets.PutSecret(ctx, stored[0])))
	if _, _, err := first.Reveal(ctx, "p", "n"); !errdefs.Is(err, errdefs.Conflict) {
		t.Fatalf("an edited record gives %v", err)
	}
}
