package agent

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"ramet/internal/guest"
	"ramet/internal/guest/wire"
)

// trustStore has the guest's programs trust more certificates than its image does.
type trustStore struct {
	mu            sync.Mutex
	added, bundle string
}

func (t *trustStore) add(certificates *string, _ *wire.Stream) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.added == *certificates {
		return nil
	}
	bundle, err := installCertificates(*certificates)
	if err != nil {
		return fmt.Errorf("install the gateway's certificate: %w", err)
	}
	t.added = *certificates
	t.bundle = bundle
	return nil
}

// installCertificates makes a bundle if the image has none.
func installCertificates(certificates string) (bundle string, err error) {
	bundle = guest.CertificateBundles[max(0, slices.IndexFunc(guest.CertificateBundles, exists))]
	if err := os.MkdirAll(path.Dir(bundle), 0o755); err != nil {
		return "", err
	}
	if err := appendOnce(bundle, certificates); err != nil {
		return "", err
	}
	i := slices.IndexFunc(guest.CertificateAnchorDirs, exists)
	if i < 0 {
		return bundle, nil
	}
	return bundle, appendOnce(path.Join(guest.CertificateAnchorDirs[i], "ramet.crt"), certificates)
}

func appendOnce(name, text string) error {
	file, err := os.OpenFile(name, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() {
		return &os.PathError{Op: "append to", Path: name, Err: unix.EINVAL}
	}
	const largest = 4 << 20
	content := make([]byte, min(info.Size(), largest))
	if _, err := io.ReadFull(file, content); err != nil {
		return err
	}
	if bytes.Contains(content, []byte(text)) {
		return nil
	}
	if len(content) > 0 && !bytes.HasSuffix(content, []byte("\n")) {
		text = "\n" + text
	}
	if _, err := file.WriteString(text); err != nil {
		_ = file.Truncate(info.Size()) // Half a certificate would spoil the rest.
		return err
	}
	return nil
}

// under returns a command's variables, over those that lead to the bundle.
func (t *trustStore) withBundleEnv(own map[string]string) map[string]string {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.bundle == "" {
		return own
	}
	env := make(map[string]string)
	for _, name := range guest.CertificateBundleVariables {
		env[name] = t.bundle
	}
	maps.Copy(env, own)
	return env
}
