package database

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

// namesSSLMode reports whether the operator has chosen how to secure the connection.
func namesSSLMode(url string) bool {
	return strings.Contains(url, "sslmode=") || os.Getenv("PGSSLMODE") != ""
}

// verifyRemoteHosts turns the driver's default into verify-full for each host that is not this one. That default
// takes any certificate, and then tries without TLS, although the connection carries tokens and variables.
func verifyRemoteHosts(config *pgconn.Config) {
	first := &pgconn.FallbackConfig{Host: config.Host, Port: config.Port, TLSConfig: config.TLSConfig}
	var attempts []*pgconn.FallbackConfig
	for _, attempt := range append([]*pgconn.FallbackConfig{first}, config.Fallbacks...) {
		if isLocalHost(attempt.Host) {
			attempts = append(attempts, attempt)
			continue
		}
		if attempt.TLSConfig == nil {
			continue
		}
		attempt.TLSConfig.InsecureSkipVerify = false
		attempt.TLSConfig.ServerName = attempt.Host
		attempts = append(attempts, attempt)
	}
	if len(attempts) == 0 { // A service file has turned TLS off.
		return
	}
	config.Host = attempts[0].Host
	config.Port = attempts[0].Port
	config.TLSConfig = attempts[0].TLSConfig
	config.Fallbacks = attempts[1:]
}

func isLocalHost(host string) bool {
	isSocket := strings.HasPrefix(host, "/")
	return isSocket || host == "localhost" || net.ParseIP(host).IsLoopback()
}

// openError says what to do about a database whose TLS is missing or not trusted.
func openError(err error) error {
	_, isUntrusted := errors.AsType[*tls.CertificateVerificationError](err)
	isMissing := strings.Contains(err.Error(), "server refused TLS") // The driver has no type for this error.
	if isUntrusted || isMissing {
		return fmt.Errorf("open the database: %w; name its authority's certificate with sslrootcert=FILE in the URL, or on a network that you trust add sslmode=disable", err)
	}
	return fmt.Errorf("open the database: %w", err)
}
