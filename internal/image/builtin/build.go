// Package builtin builds and keeps the read-only root file systems of templates.
//
// An image is an uncompressed EROFS file, named by the SHA-256 of its content.
package builtin

import (
	"bufio"
	"context"
	"crypto/sha256"
	_ "embed" // for the recipe
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"ramet/internal/sys/rootless"
)

//go:embed base.sh
var baseRecipe string

//go:embed code-interpreter.sh
var codeInterpreterSteps string

//go:embed docker.sh
var dockerSteps string

//go:embed desktop.sh
var desktopSteps string

//go:embed ramet-desktop.sh
var desktopProgram string

// desktopPackages has XFCE, and some programs, because E2B's clients look for them by name.
const desktopPackages = "xvfb,xfce4-session,xfwm4,xfdesktop4,xfce4-panel,xfce4-terminal,thunar,adwaita-icon-theme,librsvg2-common,dbus-x11,chromium,fonts-dejavu-core,fonts-noto-color-emoji," +
	"novnc,websockify,x11vnc,xdotool,scrot,x11-utils,x11-xserver-utils,x11proto-dev,xdg-utils,libgtk-3-bin,net-tools"

//go:embed microvm.sh
var microVMRecipe string

// BaseTools are the programs that building an image takes.
var BaseTools = []string{"mmdebstrap", "mkfs.erofs"}

// Recipe makes the image of one built-in template, or the microVMs' kit.
type Recipe struct {
	name, script, extension, morePackages, moreSteps string
	// follows is set for one that is built again when the host learns of newer packages.
	follows packageLists
}

// The recipes.
var (
	Base            = Recipe{"base", baseRecipe, Extension, "", "", nil}
	CodeInterpreter = Recipe{"code-interpreter", baseRecipe, Extension, "node-typescript", codeInterpreterSteps, nil}
	Docker          = Recipe{"docker", baseRecipe, Extension, "docker.io,docker-compose,iptables,iproute2,kmod", dockerSteps, nil}
	Desktop         = Recipe{"desktop", baseRecipe, Extension, desktopPackages, "cat >root/usr/local/bin/ramet-desktop <<'END'\n" + desktopProgram + "END\n" + desktopSteps, nil}
	// MicroVMKit is a directory.
	MicroVMKit = Recipe{"microvm", microVMRecipe, ".kit", "", "", aptLists{"qemu-system-x86", "linux-image-cloud-amd64", "seabios", "e2fsprogs", "libc6"}}
)

// Recipes has them by name.
var Recipes = map[string]Recipe{Base.name: Base, CodeInterpreter.name: CodeInterpreter, Docker.name: Docker, Desktop.name: Desktop, MicroVMKit.name: MicroVMKit}

// cache is per user, not per server, since a build takes minutes.
func (r Recipe) cache() string {
	dir, err := os.UserCacheDir()
	if err != nil {
		dir = "/var/cache"
	}
	sum := sha256.Sum256([]byte(r.script + r.morePackages + r.moreSteps + runtime.GOARCH))
	return filepath.Join(dir, "ramet", r.name+"-"+hex.EncodeToString(sum[:8]))
}

// Cached returns the path of the image, which a package may have brought, or nothing if it has yet to be built.
func (r Recipe) Cached() string {
	program, _ := os.Executable() // Without it there is only the cache.
	shipped := filepath.Join(filepath.Dir(program), "../share/ramet", filepath.Base(r.cache()))
	for _, dir := range []string{r.cache(), shipped} {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			if filepath.Ext(entry.Name()) == r.extension {
				return filepath.Join(dir, entry.Name())
			}
		}
	}
	return ""
}

// Image returns the path of the image, and first builds it if need be.
func (r Recipe) Image(ctx context.Context, progress func(step string)) (string, error) {
	if cached := r.Cached(); cached != "" && !r.isOutdated(ctx, cached) {
		return cached, nil
	}
	cache := r.cache()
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
	cached := r.Cached()
	if cached != "" && !r.isOutdated(ctx, cached) {
		return cached, nil
	}
	if r.follows != nil {
		return r.renew(ctx, cached, progress)
	}
	return r.buildIntoCache(ctx, progress)
}

const workDir = "work"

// buildIntoCache needs the cache's lock.
func (r Recipe) buildIntoCache(ctx context.Context, progress func(step string)) (string, error) {
	cache := r.cache()
	work := filepath.Join(cache, workDir)
	if err := errors.Join(removeWork(work), os.Mkdir(work, 0o755)); err != nil {
		return "", err
	}
	defer removeWork(work) //nolint:errcheck // The next build tries again.
	if err := r.build(ctx, work, progress); err != nil {
		return "", err
	}
	return nameByContent(filepath.Join(work, "base"+r.extension), cache)
}

// asRoot returns a command that is root, if only in a namespace with this user's subordinate ids.
// In PID and mount namespaces of its own, one that is cut short leaves no mount and no process.
func asRoot(ctx context.Context, argv ...string) *exec.Cmd {
	attributes := &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWPID, Unshareflags: unix.CLONE_NEWNS, Pdeathsig: unix.SIGKILL}
	if rootless.Is() {
		argv = append([]string{"unshare", "--map-auto", "--map-root-user", "--mount", "--pid", "--kill-child"}, argv...)
		attributes.Cloneflags, attributes.Unshareflags = 0, 0
	}
	command := exec.CommandContext(ctx, argv[0], argv[1:]...)
	command.SysProcAttr = attributes
	return command
}

func removeWork(dir string) error {
	if err := os.RemoveAll(dir); !errors.Is(err, fs.ErrPermission) {
		return err
	}
	return asRoot(context.Background(), "rm", "-rf", dir).Run()
}

func (r Recipe) build(ctx context.Context, dir string, progress func(string)) error {
	progress("reading the host's apt configuration")
	build := asRoot(ctx, append([]string{"sh", "-c", r.script, r.name}, hostApt(ctx).arguments()...)...)
	build.Dir, build.Env = dir, append(os.Environ(), "MORE_PACKAGES="+r.morePackages, "MORE_STEPS="+r.moreSteps)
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
		return fmt.Errorf("the build failed: %w; its last lines:\n%s", err, strings.Join(tail, "\n"))
	}
	return nil
}

func nameByContent(built, dir string) (string, error) {
	sum := sha256.New()
	err := filepath.Walk(built, func(name string, info fs.FileInfo, err error) error {
		if err != nil || info.IsDir() {
			return err
		}
		file, err := os.Open(name)
		if err != nil {
			return err
		}
		defer file.Close()
		_, err = io.Copy(sum, file)
		return errors.Join(err, file.Chmod(info.Mode()&^0o222), file.Sync())
	})
	if err != nil {
		return "", err
	}
	name := filepath.Join(dir, hex.EncodeToString(sum.Sum(nil))+filepath.Ext(built))
	if _, err := os.Stat(name); err == nil { // Newer packages have given the same files.
		return name, nil
	}
	return name, os.Rename(built, name)
}
