package server

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"ramet/internal/database"
	"ramet/internal/project/apikey"
	"ramet/internal/project/secrets"
	"ramet/internal/sys/hostfile"
)

// KeyFile returns where a data directory keeps the admin key that its first start made.
func KeyFile(dataDir string) string { return filepath.Join(dataDir, "api-key") }

func secretsKeyFile(dataDir string) string { return filepath.Join(dataDir, "secrets-key") }

func (s *server) openKeys(ctx context.Context) (err error) {
	s.keys, s.vault, err = openKeysAndVault(ctx, s.options, s.data.path, s.db)
	return err
}

// openKeysAndVault takes the admin key and the key for secrets from the options, or else from the data directory.
func openKeysAndVault(ctx context.Context, options Options, dataDir string, db *database.DB) (*apikey.KeyStore, *secrets.Vault, error) {
	var err error
	if options.AdminKey == "" {
		options.AdminKey, err = readOrCreateKey(KeyFile(dataDir), apikey.NewSecret)
		if err != nil {
			return nil, nil, err
		}
		options.Log.Info("the admin key is in " + KeyFile(dataDir))
	}
	if options.SecretsKey == "" {
		options.SecretsKey, err = readOrCreateKey(secretsKeyFile(dataDir), func() string { return rand.Text() + rand.Text() })
		if err != nil {
			return nil, nil, err
		}
	}
	keys, keysErr := apikey.Open(ctx, db.Keys, options.AdminKey)
	vault, vaultErr := secrets.Open(db.Secrets, []byte(options.SecretsKey))
	if err := errors.Join(keysErr, vaultErr); err != nil { // The operator hears of both keys at once.
		return nil, nil, err
	}
	if options.Home != "" {
		keys.SetHome(homeRegionKeys(options.Home, options.AdminKey))
	}
	return keys, vault, nil
}

// readOrCreateKey returns the key in a file, and first stores a new one if the file is missing or empty.
func readOrCreateKey(file string, newKey func() string) (string, error) {
	stored, err := os.ReadFile(file)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	if key := strings.TrimSpace(string(stored)); key != "" {
		return key, nil
	}
	key := newKey()
	return key, hostfile.Replace(file, []byte(key+"\n"))
}
