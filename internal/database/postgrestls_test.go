package database

import (
	"context"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

func TestARemoteDatabaseIsVerifiedUnlessItsURLSaysOtherwise(t *testing.T) {
	t.Setenv("PGSSLMODE", "")
	for url, want := range map[string]string{
		"postgres://u@db.test/d":                 "db.test verified",
		"postgres://u@10.0.0.1,db.test/d":        "10.0.0.1 verified, db.test verified",
		"host=db.test user=u":                    "db.test verified",
		"postgres://u@127.0.0.1/d":               "127.0.0.1 unverified, 127.0.0.1 plain",
		"postgres://u@/d?host=/run/postgresql":   "/run/postgresql plain",
		"postgres://u@db.test/d?sslmode=disable": "db.test plain",
		"postgres://u@db.test/d?sslmode=require": "db.test unverified",
	} {
		config, err := parsePostgresURL(url)
		check(t, err)
		first := &pgconn.FallbackConfig{Host: config.Host, TLSConfig: config.TLSConfig}
		var got []string
		for _, attempt := range append([]*pgconn.FallbackConfig{first}, config.Fallbacks...) {
			got = append(got, fmt.Sprint(attempt.Host, " ", securityOf(attempt)))
		}
		same(t, strings.Join(got, ", "), nil, want)
	}
}

func securityOf(attempt *pgconn.FallbackConfig) string {
	switch {
	case attempt.TLSConfig == nil:
		return "plain"
	case attempt.TLSConfig.InsecureSkipVerify || attempt.TLSConfig.ServerName != attempt.Host:
		return "unverified"
	}
	return "verified"
}

func TestARemoteDatabaseWithoutTLSIsRefusedWithAdvice(t *testing.T) {
	t.Setenv("PGSSLMODE", "")
	config, err := parsePostgresURL("postgres://u:secret@db.test/d")
	check(t, err)
	config.LookupFunc = func(context.Context, string) ([]string, error) { return []string{"127.0.0.1"}, nil }
	dials := 0
	config.DialFunc = func(context.Context, string, string) (net.Conn, error) {
		dials++
		client, server := net.Pipe()
		go func() {
			defer server.Close()
			// The client sends eight bytes to ask for TLS, and N declines.
			_, _ = io.ReadFull(server, make([]byte, 8))
			_, _ = server.Write([]byte("N"))
		}()
		return client, nil
	}

	_, err = pgx.ConnectConfig(t.Context(), config)

	if err == nil || dials != 1 || !strings.Contains(openError(err).Error(), "sslmode=disable") {
		t.Fatalf("after %d connections: %v", dials, err)
	}
}
