package test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// testAuthority signs the certificates of a test's servers.
type testAuthority struct {
	t    *testing.T
	own  *tls.Certificate
	file string
}

func newTestAuthority(t *testing.T) *testAuthority {
	a := &testAuthority{t: t}
	a.own = a.sign(&x509.Certificate{Subject: pkix.Name{CommonName: "Test authority"}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign})
	a.file, _ = a.save(a.own)
	return a
}

func (a *testAuthority) issue(names ...string) *tls.Certificate {
	return a.sign(&x509.Certificate{Subject: pkix.Name{CommonName: names[0]}, DNSNames: names, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}})
}

func (a *testAuthority) sign(template *x509.Certificate) *tls.Certificate {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(a.t, err)
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	signer := &tls.Certificate{Leaf: template, PrivateKey: key}
	if a.own != nil {
		signer = a.own
	}
	signed, err := x509.CreateCertificate(rand.Reader, template, signer.Leaf, key.Public(), signer.PrivateKey)
	must(a.t, err)
	leaf, err := x509.ParseCertificate(signed)
	must(a.t, err)
	return &tls.Certificate{Certificate: [][]byte{signed}, Leaf: leaf, PrivateKey: key}
}

func (a *testAuthority) save(certificate *tls.Certificate) (certFile, keyFile string) {
	dir := a.t.TempDir()
	certFile, keyFile = filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem")
	key, err := x509.MarshalPKCS8PrivateKey(certificate.PrivateKey)
	must(a.t, err)
	must(a.t, os.WriteFile(certFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Certificate[0]}), 0o644))
	must(a.t, os.WriteFile(keyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600))
	return certFile, keyFile
}
