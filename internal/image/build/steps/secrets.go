package steps

import (
	"errors"

	"golang.org/x/crypto/ssh"

	"ramet/internal/sys/errdefs"
)

// Limits on the secrets and the SSH keys of one build.
const (
	MaxSecrets = 64
	// MaxSecretBytes is BuildKit's limit. It is for all of them together.
	MaxSecretBytes = 500 << 10
	maxIDBytes     = 200
)

// Secrets are what a build's steps may mount. They stay in memory, and only for as long as the build runs.
type Secrets struct {
	// Values has each secret by its id.
	Values map[string][]byte
	// SSHKeys has the private keys of each agent, by its id.
	SSHKeys map[string][]string
}

// IsEmpty reports whether there is neither a secret nor a key.
func (s Secrets) IsEmpty() bool { return len(s.Values)+len(s.SSHKeys) == 0 }

func (s Secrets) all() (all []string) {
	for _, value := range s.Values {
		all = append(all, string(value))
	}
	for _, keys := range s.SSHKeys {
		all = append(all, keys...)
	}
	return all
}

// Check refuses what no build can use. Its errors never quote a value.
func (s Secrets) Check() error {
	if err := s.checkSize(); err != nil {
		return err
	}
	for id := range s.Values {
		if err := checkID("secrets", id); err != nil {
			return err
		}
	}
	for id, keys := range s.SSHKeys {
		if err := checkAgent(id, keys); err != nil {
			return err
		}
	}
	return nil
}

func (s Secrets) checkSize() error {
	all := s.all()
	if len(all) > MaxSecrets {
		return errdefs.Field("secrets", "and SSH keys are %d, and the limit is %d", len(all), MaxSecrets)
	}
	size := 0
	for _, secret := range all {
		size += len(secret)
	}
	if size > MaxSecretBytes {
		return errdefs.Field("secrets", "and SSH keys take %d bytes, and the limit is %d", size, MaxSecretBytes)
	}
	return nil
}

func checkID(field, id string) error {
	if id == "" || len(id) > maxIDBytes {
		return errdefs.Field(field, "each needs an id of 1 to %d bytes", maxIDBytes)
	}
	return nil
}

func checkAgent(id string, keys []string) error {
	const maxKeyBytes = 16 << 10 // Checking an RSA key takes longer than in proportion to its size.
	if err := checkID("ssh", id); err != nil {
		return err
	}
	if len(keys) == 0 {
		return errdefs.Field("ssh", "%q has no key", id)
	}
	for _, key := range keys {
		if len(key) > maxKeyBytes {
			return errdefs.Field("ssh", "a key of %q takes more than %d KiB", id, maxKeyBytes>>10)
		}
		_, err := ssh.ParseRawPrivateKey([]byte(key))
		if _, isEncrypted := errors.AsType[*ssh.PassphraseMissingError](err); isEncrypted {
			return errdefs.Field("ssh", "a key of %q has a passphrase; give one without", id)
		}
		if err != nil {
			return errdefs.Field("ssh", "a key of %q is not a private key in PEM or in OpenSSH's format", id)
		}
	}
	return nil
}
