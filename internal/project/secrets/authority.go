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

// Authority returns the certificate, in DER, by which sandboxes trust the gateway,
// and its key in PKCS #8. One master key always gives the same two, so paused sandboxes go on trusting it.
func (v *Vault) Authority() (certificate, key []byte, err error) {
	scalar := v.Derive("authority")
	scalar[0] &= 0x7f // below the curve's order
	private, err := ecdsa.ParseRawPrivateKey(elliptic.P256(), scalar)
	if err != nil {
		return nil, nil, err
	}
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), Subject: pkix.Name{CommonName: "Ramet gateway " + hex.EncodeToString(v.Derive("authority name")[:4])},
		NotBefore: time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC), NotAfter: time.Date(2100, 1, 1, 0, 0, 0, 0, time.UTC),
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
	}
	if certificate, err = x509.CreateCertificate(nil, template, template, private.Public(), repeatable{private}); err != nil {
		return nil, nil, err
	}
	key, err = x509.MarshalPKCS8PrivateKey(private)
	return certificate, key, err
}

// repeatable signs by RFC 6979.
type repeatable struct{ *ecdsa.PrivateKey }

func (r repeatable) Sign(_ io.Reader, digest []byte, options crypto.SignerOpts) ([]byte, error) {
	return r.PrivateKey.Sign(nil, digest, options)
}
