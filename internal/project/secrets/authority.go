package secrets

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/hex"
	"io"
	"math/big"
	"time"
)

// Authority returns the certificate by which sandboxes trust the gateway, in DER, and its key in PKCS #8.
// One master key always gives the same certificate and key, so that paused sandboxes go on trusting them.
func (v *Vault) Authority() (certificate, key []byte, err error) {
	scalar := v.Derive("authority")
	scalar[0] &= 0x7f // This keeps it below the curve's order.
	private, err := ecdsa.ParseRawPrivateKey(elliptic.P256(), scalar)
	if err != nil {
		return nil, nil, err
	}
	template := &x509.Certificate{
		SerialNumber:          big.NewInt(1),
		Subject:               pkix.Name{CommonName: "Ramet gateway " + hex.EncodeToString(v.Derive("authority name")[:4])},
		NotBefore:             time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC),
		NotAfter:              time.Date(2100, 1, 1, 0, 0, 0, 0, time.UTC),
		IsCA:                  true,
		BasicConstraintsValid: true,
		MaxPathLenZero:        true,
		KeyUsage:              x509.KeyUsageCertSign,
	}
	certificate, err = x509.CreateCertificate(nil, template, template, private.Public(), deterministicSigner{private})
	if err != nil {
		return nil, nil, err
	}
	key, err = x509.MarshalPKCS8PrivateKey(private)
	if err != nil {
		return nil, nil, err
	}
	return certificate, key, nil
}

// deterministicSigner signs without randomness, as RFC 6979 describes.
type deterministicSigner struct{ *ecdsa.PrivateKey }

func (s deterministicSigner) Sign(_ io.Reader, digest []byte, options crypto.SignerOpts) ([]byte, error) {
	return s.PrivateKey.Sign(nil, digest, options)
}
