package gateway

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"time"
)

// authority lets the gateway stand in for the hosts that secrets are bound to.
type authority struct {
	certificate *x509.Certificate
	key         any
	leafKey     *ecdsa.PrivateKey
}

func newAuthority(certificate, key []byte) (*authority, error) {
	a := new(authority)
	var certificateErr, keyErr, leafErr error
	a.certificate, certificateErr = x509.ParseCertificate(certificate)
	a.key, keyErr = x509.ParsePKCS8PrivateKey(key)
	a.leafKey, leafErr = ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	return a, errors.Join(certificateErr, keyErr, leafErr)
}

// issue costs less than the handshake that it is for, so nothing is cached.
func (a *authority) issue(name string) (*tls.Certificate, error) {
	leaf, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject: pkix.Name{Organization: []string{"Ramet gateway"}}, DNSNames: []string{name},
		NotBefore: time.Now().Add(-24 * time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}, a.certificate, a.leafKey.Public(), a.key)
	return &tls.Certificate{Certificate: [][]byte{leaf}, PrivateKey: a.leafKey}, err
}
