package guest

// CertificateBundles are where distributions keep the certificates that they trust.
var CertificateBundles = []string{"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem"}

// CertificateAnchorDirs are where they look for more when they make the bundle anew.
var CertificateAnchorDirs = []string{DebianAnchorDir, RedHatAnchorDir}

// Alpine has the same directory as Debian.
const (
	DebianAnchorDir = "/usr/local/share/ca-certificates"
	RedHatAnchorDir = "/etc/pki/ca-trust/source/anchors"
)

// CertificateBundleVariables lead the programs that bring a bundle of their own to the system's.
var CertificateBundleVariables = []string{"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT", "NODE_EXTRA_CA_CERTS", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"}
