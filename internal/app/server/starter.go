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

var operator = apikey.Key{Project: apikey.DefaultProject, Admin: true}

// leaveKey tells that user's programs the server's URL, and a key that is not an admin's. It keeps one that still works.
func (s Starter) leaveKey(ctx context.Context, ring *apikey.KeyStore, address net.Addr) (file string, err error) {
	reachable := *address.(*net.TCPAddr)
	if reachable.IP.IsUnspecified() {
		reachable.IP = net.IPv4(127, 0, 0, 1)
	}
	file = filepath.Join(s.Home, ramet.LocalServerFile)
	var local ramet.LocalServer
	err = s.as(func() error {
		stored, _ := os.ReadFile(file) // Without it, or with garbage, a new key is made.
		_ = json.Unmarshal(stored, &local)
		return os.MkdirAll(filepath.Dir(file), 0o700)
	})
	var made apikey.Key
	if _, unknown := ring.Authenticate(ctx, local.APIKey); err == nil && unknown != nil {
		made, local.APIKey, err = ring.Create(ctx, operator, apikey.Key{Name: "local-" + s.Name})
	}
	if err != nil {
		return file, err
	}
	local.Version, local.URL = 1, "http://"+reachable.String()
	encoded, _ := json.Marshal(local) // It has only strings and a number.
	if err = s.as(func() error { return hostfile.Replace(file, append(encoded, '\n')) }); err != nil && made.ID != "" {
		err = errors.Join(err, ring.Revoke(ctx, operator, made.ID, apikey.RevokeOptions{})) // Nobody holds it.
	}
	return file, err
}

// as works on files with the user's rights, so that a link in their home cannot aim root elsewhere.
func (s Starter) as(work func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		err := errors.Join(unix.Setfsgid(s.GID), unix.Setfsuid(s.UID))
		if err == nil {
			err = work()
		}
		if errors.Join(unix.Setfsuid(os.Geteuid()), unix.Setfsgid(os.Getegid())) == nil {
			runtime.UnlockOSThread()
		}
		done <- err
	}()
	return <-done
}
