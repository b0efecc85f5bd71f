package cli

import (
	"crypto/ed25519"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/crypto/ssh"
)

// sshIdentity returns the file of this user's SSH key, and the public key. It makes the key if there is none.
func sshIdentity() (string, ssh.PublicKey, error) {
	home, err := os.UserHomeDir()
	if err != nil {
		return "", nil, err
	}
	path := filepath.Join(home, ".config", "ramet", "ssh-key")
	_, err = os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		err = makeSSHKey(path)
	}
	if err != nil {
		return "", nil, err
	}
	signer, err := readSSHKey(path)
	if err != nil {
		return "", nil, fmt.Errorf("%s: %w; remove it, and another is made", path, err)
	}
	return path, signer.PublicKey(), nil
}

func readSSHKey(path string) (ssh.Signer, error) {
	stored, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return ssh.ParsePrivateKey(stored)
}

// makeSSHKey does not replace a key that another process has made meanwhile.
func makeSSHKey(path string) error {
	_, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		return err
	}
	block, err := ssh.MarshalPrivateKey(key, "")
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	draft := fmt.Sprint(path, ".", os.Getpid())
	defer os.Remove(draft) //nolint:errcheck // The draft may not be there.
	if err := os.WriteFile(draft, pem.EncodeToMemory(block), privateMode); err != nil {
		return err
	}
	err = os.Link(draft, path)
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	return err
}
