package gateway

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"time"
)

// authority is the certificate authority with which the gateway terminates TLS for the hosts that secrets are bound to.
type authority struct {
	certificate *x509.Certificate
	key         any
	leafKey     *ecdsa.PrivateKey
}

func newAuthority(certificateDER, keyDER []byte) (*authority, error) {
	certificate, err := x509.ParseCertificate(certificateDER)
	if err != nil {
		return nil, err
	}
	key, err := x509.ParsePKCS8PrivateKey(keyDER)
	if err != nil {
		return nil, err
	}
	leafKey, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	return &authority{certificate: certificate, key: key, leafKey: leafKey}, nil
}

// issue makes a certificate for a host. That costs less than the handshake which needs it, so nothing is cached.
func (a *authority) issue(name string) (*tls.Certificate, error) {
	template := &x509.Certificate{
		Subject:     pkix.Name{Organization: []string{"Ramet gateway"}},
		DNSNames:    []string{name},
		NotBefore:   time.Now().Add(-24 * time.Hour),
		NotAfter:    time.Now().Add(24 * time.Hour),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	leaf, err := x509.CreateCertificate(rand.Reader, template, a.certificate, a.leafKey.Public(), a.key)
	if err != nil {
		return nil, err
	}
	return &tls.Certificate{Certificate: [][]byte{leaf}, PrivateKey: a.leafKey}, nil
}
