// Package image builds and keeps the read-only root file systems of templates.
//
// An image is an uncompressed EROFS file, named by the SHA-256 of its content.
package image

import (
	"bufio"
	"context"
	"crypto/sha256"
	_ "embed" // for the recipe
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

//go:embed base.sh
var baseRecipe string

// BaseTools are the programs that building the base image takes.
var BaseTools = []string{"mmdebstrap", "mkfs.erofs"}

// baseCache is per user, not per server, since a build takes minutes.
func baseCache() string {
	dir, err := os.UserCacheDir()
	if err != nil {
		dir = "/var/cache"
	}
	recipe := sha256.Sum256([]byte(baseRecipe + runtime.GOARCH))
	return filepath.Join(dir, "ramet", "base-"+hex.EncodeToString(recipe[:8]))
}

// CachedBase returns the path of the base image, or nothing if it has yet to be built.
func CachedBase() string {
	entries, _ := os.ReadDir(baseCache())
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) == ".erofs" {
			return filepath.Join(baseCache(), entry.Name())
		}
	}
	return ""
}

// Base returns the path of the base image, and first builds it if need be.
func Base(ctx context.Context, progress func(step string)) (string, error) {
	if cached := CachedBase(); cached != "" {
		return cached, nil
	}
	cache := baseCache()
	if err := os.MkdirAll(cache, 0o700); err != nil {
		return "", err
	}
	lock, err := os.Open(cache)
	if err != nil {
		return "", err
	}
	defer lock.Close()
	for unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB) == unix.EWOULDBLOCK {
		progress("waiting for another process that is building it")
		select {
		case <-time.After(time.Second):
		case <-ctx.Done():
			return "", context.Cause(ctx)
		}
	}
	if cached := CachedBase(); cached != "" {
		return cached, nil
	}
	work := filepath.Join(cache, "work")
	if err := errors.Join(os.RemoveAll(work), os.Mkdir(work, 0o755)); err != nil {
		return "", err
	}
	defer os.RemoveAll(work) //nolint:errcheck // The next build tries again.
	if err := buildBase(ctx, work, progress); err != nil {
		return "", err
	}
	return nameByContent(filepath.Join(work, "base.erofs"), cache)
}

func buildBase(ctx context.Context, dir string, progress func(string)) error {
	progress("reading the host's apt configuration")
	build := exec.CommandContext(ctx, "sh", append([]string{"-c", baseRecipe, "base.sh"}, hostApt(ctx).arguments()...)...)
	build.Dir = dir
	// In namespaces of its own, a build that is cut short leaves no mount and no process.
	build.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWPID, Unshareflags: unix.CLONE_NEWNS, Pdeathsig: unix.SIGKILL}
	runtime.LockOSThread() // Pdeathsig goes by the thread.
	defer runtime.UnlockOSThread()
	output, err := build.StdoutPipe()
	if err != nil {
		return err
	}
	build.Stderr = build.Stdout
	if err := build.Start(); err != nil {
		return err
	}
	var tail []string
	for lines := bufio.NewScanner(output); lines.Scan(); {
		if step, ok := strings.CutPrefix(lines.Text(), "I: "); ok && strings.HasSuffix(step, "...") {
			progress(strings.TrimSuffix(step, "..."))
		}
		tail = append(tail[max(0, len(tail)-19):], lines.Text())
	}
	_, _ = io.Copy(io.Discard, output) // after a line too long to scan
	if err := build.Wait(); ctx.Err() != nil {
		return context.Cause(ctx)
	} else if err != nil {
		return fmt.Errorf("mmdebstrap: %w; its last lines:\n%s", err, strings.Join(tail, "\n"))
	}
	return nil
}

func nameByContent(built, dir string) (string, error) {
	file, err := os.Open(built)
	if err != nil {
		return "", err
	}
	defer file.Close()
	sum := sha256.New()
	if _, err := io.Copy(sum, file); err != nil {
		return "", err
	}
	if err := errors.Join(file.Chmod(0o444), file.Sync()); err != nil {
		return "", err
	}
	name := filepath.Join(dir, hex.EncodeToString(sum.Sum(nil))+".erofs")
	return name, os.Rename(built, name)
}
