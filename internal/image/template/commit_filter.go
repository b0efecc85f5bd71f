package template

import (
	"archive/tar"
	"bytes"
	"encoding/pem"
	"errors"
	"io"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"

	"ramet/internal/guest"
	"ramet/internal/sys/errdefs"
)

const (
	whiteoutPrefix = ".wh."
	// maxBundleBytes is several times the size of any distribution's bundle.
	maxBundleBytes = 16 << 20
)

// generatedBundles are where the bundles of Red Hat, SUSE and Arch are links to.
var generatedBundles = []string{
	"/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
	"/var/lib/ca-certificates/ca-bundle.pem",
	"/etc/ca-certificates/extracted/tls-ca-bundle.pem",
}

var (
	certificateBlock = regexp.MustCompile(`-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]*-----END CERTIFICATE-----\r?\n?`)
	// anchorLinkTarget matches the links that update-ca-certificates makes to the agent's anchor, and to those links.
	anchorLinkTarget = regexp.MustCompile(`^(/.*/ramet\.crt|(ca-cert-)?ramet\.pem)$`)
)

// layerFilter takes out of a sandbox's layer the certificates that the agent has installed.
// A template must not trust this server's gateway wherever it is exported to, and each sandbox gets the certificates anew.
type layerFilter struct {
	// certificates are in DER.
	certificates [][]byte
}

func newLayerFilter(certificates string) *layerFilter {
	f := &layerFilter{}
	for block, rest := pem.Decode([]byte(certificates)); block != nil; block, rest = pem.Decode(rest) {
		f.certificates = append(f.certificates, block.Bytes)
	}
	return f
}

// apply writes to w what remains of the tar that write produces. It returns only once write has returned.
func (f *layerFilter) apply(w io.Writer, write func(io.Writer) error) error {
	reader, writer := io.Pipe()
	var writing sync.WaitGroup
	writing.Go(func() { writer.CloseWithError(write(writer)) })
	defer writing.Wait()
	defer reader.Close() //nolint:errcheck // Closing a pipe never fails.

	in := tar.NewReader(reader)
	out := tar.NewWriter(w)
	buffer := make([]byte, 256<<10)
	for {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			return out.Close()
		}
		if err != nil {
			return err
		}
		header, content, err := f.rewrite(header, in)
		if err != nil {
			return err
		}
		if err := out.WriteHeader(header); err != nil {
			return err
		}
		if _, err := io.CopyBuffer(out, content, buffer); err != nil {
			return err
		}
	}
}

func (f *layerFilter) rewrite(header *tar.Header, content io.Reader) (*tar.Header, io.Reader, error) {
	name := path.Join("/", header.Name)
	header.Format = tar.FormatPAX // The reader's guess may be a format that cannot hold all that it has read.
	switch {
	case strings.HasPrefix(path.Base(name), whiteoutPrefix) && !isWhiteout(header):
		return nil, nil, errdefs.New(errdefs.Invalid, "%.200q cannot be in an image, where a name that begins with .wh. marks a deletion; rename or remove it", name)
	case isAnchor(name) || (path.Dir(name) == "/etc/ssl/certs" && anchorLinkTarget.MatchString(header.Linkname)):
		return whiteoutOf(name), strings.NewReader(""), nil
	case header.Typeflag == tar.TypeReg && (slices.Contains(guest.CertificateBundles, name) || slices.Contains(generatedBundles, name)):
		return f.rewriteBundle(name, header, content)
	}
	return header, content, nil
}

func (f *layerFilter) rewriteBundle(name string, header *tar.Header, content io.Reader) (*tar.Header, io.Reader, error) {
	if header.Size > maxBundleBytes {
		return nil, nil, errdefs.New(errdefs.TooLarge, "%s has more than %d MiB of certificates", name, maxBundleBytes>>20)
	}
	bundle, err := io.ReadAll(content)
	if err != nil {
		return nil, nil, err
	}
	kept := certificateBlock.ReplaceAllFunc(bundle, func(text []byte) []byte {
		if f.isInjected(text) {
			return nil
		}
		return text
	})
	if len(kept) < len(bundle) && len(bytes.TrimSpace(kept)) == 0 {
		return whiteoutOf(name), strings.NewReader(""), nil // The agent has made the bundle, for an image that had none.
	}
	header.Size = int64(len(kept))
	return header, bytes.NewReader(kept), nil
}

func (f *layerFilter) isInjected(text []byte) bool {
	block, _ := pem.Decode(text)
	return block != nil && slices.ContainsFunc(f.certificates, func(der []byte) bool { return bytes.Equal(der, block.Bytes) })
}

func isAnchor(name string) bool {
	return path.Base(name) == "ramet.crt" && slices.Contains(guest.CertificateAnchorDirs, path.Dir(name))
}

// isWhiteout tells the marks that a snapshot's layer has from a sandbox's files with such names. Only a mark has neither a mode nor a time.
func isWhiteout(header *tar.Header) bool {
	return header.Typeflag == tar.TypeReg && header.Size == 0 && header.Mode == 0 && header.ModTime.Unix() == 0
}

func whiteoutOf(name string) *tar.Header {
	return &tar.Header{Typeflag: tar.TypeReg, Name: "." + path.Join(path.Dir(name), whiteoutPrefix+path.Base(name))}
}
