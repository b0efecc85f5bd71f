package server

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"os"
	"path/filepath"
	"runtime"

	"golang.org/x/sys/unix"

	"ramet/internal/project/apikey"
	"ramet/internal/sys/hostfile"
	ramet "ramet/sdk/go"
)

// Starter is the user who has started the server, through sudo or without root.
type Starter struct {
	Name, Home string
	UID, GID   int
}

// operator is who makes and revokes the starter's key.
var operator = apikey.Key{Project: apikey.DefaultProject, Admin: true}

// leaveKeyForStarter lets the starter's programs use a server on plain HTTP without any configuration.
func (s *server) leaveKeyForStarter(ctx context.Context) {
	starter := s.options.Starter
	if starter == nil || s.tls != nil {
		return
	}
	file := filepath.Join(starter.Home, ramet.LocalServerFile)
	if err := starter.leaveKey(ctx, file, s.keys, localURL(s.listener.Addr())); err != nil {
		s.log.Warn("cannot leave a key in "+file, "error", err)
		return
	}
	s.log.Info("the programs of " + starter.Name + " find this server and a key in " + file)
}

func localURL(listening net.Addr) string {
	address := *listening.(*net.TCPAddr)
	if address.IP.IsUnspecified() {
		address.IP = net.IPv4(127, 0, 0, 1)
	}
	return "http://" + address.String()
}

// leaveKey writes the server's URL to a file, with a key that is not an admin's. It keeps the file's key if that still works.
func (s Starter) leaveKey(ctx context.Context, file string, keys *apikey.KeyStore, url string) error {
	var local ramet.LocalServer
	err := s.asUser(func() error {
		stored, _ := os.ReadFile(file) // If the file is missing or damaged, a new key is made.
		_ = json.Unmarshal(stored, &local)
		return os.MkdirAll(filepath.Dir(file), 0o700)
	})
	if err != nil {
		return err
	}
	local.Version = 1
	local.URL = url
	if _, err := keys.Authenticate(ctx, local.APIKey); err == nil {
		return s.write(file, local)
	}

	key, secret, err := keys.Create(ctx, operator, apikey.Key{Name: "local-" + s.Name})
	if err != nil {
		return err
	}
	local.APIKey = secret
	if err := s.write(file, local); err != nil {
		revokeErr := keys.Revoke(ctx, operator, key.ID, apikey.RevokeOptions{}) // Nobody holds the new key.
		return errors.Join(err, revokeErr)
	}
	return nil
}

func (s Starter) write(file string, local ramet.LocalServer) error {
	encoded, _ := json.Marshal(local) // Strings and a number always encode.
	return s.asUser(func() error { return hostfile.Replace(file, append(encoded, '\n')) })
}

// asUser works on files with the user's rights, so that a link in their home cannot aim root elsewhere.
func (s Starter) asUser(work func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		err := errors.Join(unix.Setfsgid(s.GID), unix.Setfsuid(s.UID))
		if err == nil {
			err = work()
		}
		restoreErr := errors.Join(unix.Setfsuid(os.Geteuid()), unix.Setfsgid(os.Getegid()))
		if restoreErr == nil { // A thread that is still locked ends with its goroutine.
			runtime.UnlockOSThread()
		}
		done <- err
	}()
	return <-done
}
