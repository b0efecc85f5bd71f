package server

import (
	"context"
	"crypto/rand"
	"errors"

	"ramet/internal/database"
	"ramet/internal/project/apikey"
	"ramet/internal/project/secrets"
)

func openKeys(ctx context.Context, options Options, dataDir string, records *database.DB) (_ *apikey.KeyStore, _ *secrets.Vault, err error) {
	if options.inFleet() && ((options.AdminKey == "" && !exists(KeyFile(dataDir))) || (options.SecretsKey == "" && !exists(secretsKeyFile(dataDir)))) {
		return nil, nil, errors.New("a node needs RAMET_API_KEY and RAMET_SECRETS_KEY in its environment, each the same on all nodes")
	}
	if options.AdminKey == "" {
		if options.AdminKey, err = keyIn(KeyFile(dataDir), apikey.NewSecret); err != nil {
			return nil, nil, err
		}
		options.Log.Info("the admin key is in " + KeyFile(dataDir))
	}
	if options.SecretsKey == "" {
		if options.SecretsKey, err = keyIn(secretsKeyFile(dataDir), func() string { return rand.Text() + rand.Text() }); err != nil {
			return nil, nil, err
		}
	}
	ring, ringErr := apikey.Open(ctx, records.Keys, options.AdminKey)
	if options.Home != "" {
		ring.SetHome(keysOf(options.Home, options.AdminKey))
	}
	vault, vaultErr := secrets.Open(records.Secrets, []byte(options.SecretsKey))
	return ring, vault, errors.Join(ringErr, vaultErr)
}
