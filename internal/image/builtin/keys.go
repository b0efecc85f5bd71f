package builtin

import (
	"embed"
	"os"
	"path/filepath"
)

// archiveKeys are the public keys with which Debian signs the suites that the recipes use.
// The host's own keyring can be older than a suite, or missing. docs/internals/development.md says how to renew them.
//
//go:embed keys/*.asc
var archiveKeys embed.FS

// writeKeys puts the keys in a build's directory, and returns the options with which mmdebstrap trusts those and no others.
func writeKeys(dir string) ([]string, error) {
	if err := os.CopyFS(dir, archiveKeys); err != nil {
		return nil, err
	}
	// apt has a directory of keys and also a single file of them. Each option replaces one of the two.
	keys := filepath.Join(dir, "keys")
	noKeys := filepath.Join(dir, "no-keys.gpg")
	if err := os.WriteFile(noKeys, nil, 0o644); err != nil {
		return nil, err
	}
	return []string{"--keyring=" + keys, "--keyring=" + noKeys}, nil
}
