package agent

import (
	"bytes"
	"cmp"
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
	// versions are those of guest.CertificateBundles when the certificates were last installed.
	versions []fileVersion
}

func (t *trustStore) add(certificates *string, _ *wire.Stream) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.added == *certificates {
		return nil
	}
	if err := t.installLocked(*certificates); err != nil {
		return fmt.Errorf("install the gateway's certificate: %w", err)
	}
	t.added = *certificates
	return nil
}

// installLocked makes a bundle if the image has none.
func (t *trustStore) installLocked(certificates string) error {
	bundle := largestBundle()
	err := appendOnce(bundle, certificates)
	t.versions = bundleVersions()
	if err != nil {
		return err
	}
	t.bundle = bundle
	// The anchor keeps the certificates in a bundle that a package makes anew, even within the same command.
	// Without it the next command still has them, so an image with no place for it is no failure.
	_ = appendOnce(path.Join(anchorDir(), "ramet.crt"), certificates)
	return nil
}

func bundleVersions() []fileVersion {
	var versions []fileVersion
	for _, name := range guest.CertificateBundles {
		versions = append(versions, versionOf(name))
	}
	return versions
}

// largestBundle prefers a bundle with the public roots to one that was made here before that was installed.
func largestBundle() string {
	return slices.MaxFunc(guest.CertificateBundles, func(a, b string) int { return cmp.Compare(versionOf(a).size, versionOf(b).size) })
}

// anchorDir returns the directory that the image has, or else the one that its package of certificates would read.
func anchorDir() string {
	if i := slices.IndexFunc(guest.CertificateAnchorDirs, exists); i >= 0 {
		return guest.CertificateAnchorDirs[i]
	}
	if exists("/etc/yum.repos.d") {
		return guest.RedHatAnchorDir
	}
	return guest.DebianAnchorDir
}

func appendOnce(name, text string) error {
	if err := os.MkdirAll(path.Dir(name), 0o755); err != nil {
		return err
	}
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

// withBundleEnv returns a command's variables, over those that lead to the bundle. It first mends a bundle that has been replaced.
func (t *trustStore) withBundleEnv(own map[string]string) map[string]string {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.bundle == "" {
		return own
	}
	if t.added != "" && !slices.Equal(t.versions, bundleVersions()) {
		_ = t.installLocked(t.added) // The command must run all the same, as on a full disk.
	}
	env := make(map[string]string)
	for _, name := range guest.CertificateBundleVariables {
		env[name] = t.bundle
	}
	maps.Copy(env, own)
	return env
}
