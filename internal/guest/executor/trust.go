package executor

import (
	"bytes"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"time"

	"github.com/containerd/continuity/fs"

	"ramet/internal/guest"
)

const anchorName = "ramet.crt"

// addedTrust has a command trust the certificates that the gateway has given to the sandbox.
// They belong to this server, so they are taken out of the root again before it becomes a layer.
type addedTrust struct {
	root string
	// bundle is empty if the sandbox has no such certificates.
	bundle string
	// anchor keeps the certificates in a bundle that the command makes anew.
	anchor string
	// certificates are those that the image lacked, each in PEM.
	certificates [][]byte
	stubs        stubs
}

func addTrust(root string) (*addedTrust, error) {
	t := &addedTrust{root: root}
	// The sandbox's own image has no bundle, so this one is the guest agent's work.
	given, err := os.ReadFile(guest.CertificateBundles[0])
	if errors.Is(err, os.ErrNotExist) {
		return t, nil
	}
	if err != nil {
		return nil, err
	}
	if err := t.add(given); err != nil {
		return nil, fmt.Errorf("install the gateway's certificate: %w", err)
	}
	return t, nil
}

func (t *addedTrust) add(given []byte) error {
	t.bundle, t.anchor = t.choosePaths()
	own, _ := readRegularFile(t.root, t.bundle) // The image may have none.
	for block, rest := pem.Decode(given); block != nil; block, rest = pem.Decode(rest) {
		certificate := pem.EncodeToMemory(block)
		if !bytes.Contains(own, certificate) {
			t.certificates = append(t.certificates, certificate)
		}
	}
	if t.certificates == nil {
		return nil
	}
	t.stubs = findMissing(t.root, t.bundle, t.anchor)
	_ = t.edit(t.anchor, t.appendCertificates) // Most commands need only the bundle.
	return t.edit(t.bundle, t.appendCertificates)
}

// choosePaths returns those that the image has, or else those that its package of certificates would have.
func (t *addedTrust) choosePaths() (bundle, anchor string) {
	const debian, redHat = 0, 1 // Both lists begin in this order.
	family := debian
	if t.exists(guest.CertificateAnchorDirs[redHat]) || t.exists("/etc/yum.repos.d") {
		family = redHat
	}
	bundle = guest.CertificateBundles[family]
	if i := slices.IndexFunc(guest.CertificateBundles, t.exists); i >= 0 {
		bundle = guest.CertificateBundles[i]
	}
	return bundle, path.Join(guest.CertificateAnchorDirs[family], anchorName)
}

func (t *addedTrust) exists(name string) bool {
	resolved, err := fs.RootPath(t.root, name)
	return err == nil && !isMissing(resolved)
}

func (t *addedTrust) appendCertificates(content []byte) []byte {
	if len(content) > 0 && !bytes.HasSuffix(content, []byte("\n")) {
		content = append(content, '\n')
	}
	return append(content, bytes.Join(t.certificates, nil)...)
}

func (t *addedTrust) dropCertificates(content []byte) []byte {
	for _, certificate := range t.certificates {
		content = bytes.ReplaceAll(content, certificate, nil)
	}
	return content
}

// edit makes a file that is missing, and leaves any other with its time.
func (t *addedTrust) edit(name string, change func([]byte) []byte) error {
	resolved, err := fs.RootPath(t.root, name)
	if err != nil {
		return err
	}
	info, err := os.Stat(resolved)
	if err != nil {
		if err := os.MkdirAll(path.Dir(resolved), 0o755); err != nil {
			return err
		}
		return os.WriteFile(resolved, change(nil), 0o644)
	}
	content, err := readRegularFile(t.root, name)
	if err != nil {
		return err
	}
	if err := os.WriteFile(resolved, change(content), 0o644); err != nil {
		return err
	}
	return os.Chtimes(resolved, time.Time{}, info.ModTime())
}

// variables lead the programs that bring a bundle of their own to the system's.
func (t *addedTrust) variables() []string {
	if t.bundle == "" {
		return nil
	}
	var env []string
	for _, name := range guest.CertificateBundleVariables {
		env = append(env, name+"="+t.bundle)
	}
	return env
}

func (t *addedTrust) remove() error {
	if t.certificates == nil {
		return nil
	}
	for _, name := range append([]string{t.anchor}, guest.CertificateBundles...) {
		if _, err := readRegularFile(t.root, name); err != nil {
			continue
		}
		if err := t.edit(name, t.dropCertificates); err != nil {
			return err
		}
	}
	if err := t.removeLinksToAnchor(); err != nil {
		return err
	}
	return t.stubs.remove()
}

// removeLinksToAnchor undoes what update-ca-certificates has done for our anchor.
func (t *addedTrust) removeLinksToAnchor() error {
	const dirName = "/etc/ssl/certs"
	dir, err := fs.RootPath(t.root, dirName)
	if err != nil {
		return err
	}
	entries, _ := os.ReadDir(dir) // The image may have no such directory.
	var links []string
	for _, entry := range entries {
		target, err := fs.RootPath(t.root, path.Join(dirName, entry.Name()))
		if err == nil && path.Base(target) == anchorName && entry.Type() == os.ModeSymlink {
			links = append(links, path.Join(dir, entry.Name()))
		}
	}
	for _, link := range links {
		if err := removeKeepingTime(link); err != nil {
			return err
		}
	}
	return nil
}
