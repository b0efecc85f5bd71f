package agent

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"ramet/internal/guest/wire"
)

// bundles are where distributions keep the certificates that they trust.
var bundles = []string{"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem"}

// anchors are where they look for more when they make the bundle anew.
var anchors = []string{"/usr/local/share/ca-certificates", "/etc/pki/ca-trust/source/anchors"}

// bundleVariables lead the programs that bring a bundle of their own to the system's.
var bundleVariables = []string{"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT", "NODE_EXTRA_CA_CERTS", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"}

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
	exists := func(name string) bool { return unix.Access(name, unix.F_OK) == nil }
	bundle := bundles[max(0, slices.IndexFunc(bundles, exists))]
	err := errors.Join(os.MkdirAll(path.Dir(bundle), 0o755), appendOnce(bundle, *certificates))
	if i := slices.IndexFunc(anchors, exists); i >= 0 && err == nil {
		err = appendOnce(path.Join(anchors[i], "ramet.crt"), *certificates)
	}
	if err != nil {
		return fmt.Errorf("install the gateway's certificate: %w", err)
	}
	t.added, t.bundle = *certificates, bundle
	return nil
}

func appendOnce(name, text string) error {
	file, err := os.OpenFile(name, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return errors.Join(err, &os.PathError{Op: "append to", Path: name, Err: unix.EINVAL})
	}
	const largest = 4 << 20
	content := make([]byte, min(info.Size(), largest))
	if _, err := io.ReadFull(file, content); err != nil || bytes.Contains(content, []byte(text)) {
		return err
	}
	if len(content) > 0 && !bytes.HasSuffix(content, []byte("\n")) {
		text = "\n" + text
	}
	if _, err = file.WriteString(text); err != nil {
		_ = file.Truncate(info.Size()) // Half a certificate would spoil the rest.
	}
	return err
}

// under returns a command's variables, over those that lead to the bundle.
func (t *trustStore) under(own map[string]string) map[string]string {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.bundle == "" {
		return own
	}
	env := make(map[string]string)
	for _, name := range bundleVariables {
		env[name] = t.bundle
	}
	maps.Copy(env, own)
	return env
}
