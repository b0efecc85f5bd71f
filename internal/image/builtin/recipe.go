// Package builtin owns the server's own images. It builds them from Debian's packages, and keeps them in the user's cache directory.
// It also defines how the files of any image are named (parts.go), since the back end reads those too.
//
// A built-in image is an uncompressed EROFS file, named by the SHA-256 of its content.
package builtin

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"encoding/hex"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

// A change to any of these scripts, even to a comment, makes servers build its image again.
var (
	//go:embed base.sh
	baseScript string
	//go:embed code-interpreter.sh
	codeInterpreterSteps string
	//go:embed docker.sh
	dockerSteps string
	//go:embed desktop.sh
	desktopSteps string
	//go:embed ramet-desktop.sh
	desktopProgram string
	//go:embed microvm.sh
	microVMScript string
)

// desktopPackages has XFCE and some other programs because E2B's clients look for them by name.
const desktopPackages = "xvfb,xfce4-session,xfwm4,xfdesktop4,xfce4-panel,xfce4-terminal,thunar,adwaita-icon-theme,librsvg2-common,dbus-x11,chromium,fonts-dejavu-core,fonts-noto-color-emoji," +
	"novnc,websockify,x11vnc,xdotool,scrot,x11-utils,x11-xserver-utils,x11proto-dev,xdg-utils,libgtk-3-bin,net-tools"

// BaseTools are the programs that a build needs.
var BaseTools = []string{"mmdebstrap", "mkfs.erofs"}

// Recipe makes the image of one built-in template, or the microVMs' assets.
type Recipe struct {
	name string
	// suite is the Debian release, which is the same on every host.
	suite string
	// script leaves its result in the working directory, as "base" with the extension.
	script    string
	extension string
	// morePackages and moreSteps are passed to base.sh.
	morePackages, moreSteps string
	// follows is set if the image is built again when the host learns of newer packages.
	follows packageLists
}

// The recipes.
var (
	Base = Recipe{name: "base", suite: debian12, script: baseScript, extension: Extension}

	CodeInterpreter = Recipe{
		name:         "code-interpreter",
		suite:        debian12,
		script:       baseScript,
		extension:    Extension,
		morePackages: "node-typescript",
		moreSteps:    codeInterpreterSteps,
	}
	Docker = Recipe{
		name:         "docker",
		suite:        debian13,
		script:       baseScript,
		extension:    Extension,
		morePackages: "docker.io,docker-cli,docker-buildx,docker-compose,iptables,kmod,xz-utils",
		moreSteps:    dockerSteps,
	}
	Desktop = Recipe{
		name:         "desktop",
		suite:        debian12,
		script:       baseScript,
		extension:    Extension,
		morePackages: desktopPackages,
		moreSteps:    "cat >root/usr/local/bin/ramet-desktop <<'END'\n" + desktopProgram + "END\n" + desktopSteps,
	}
	// MicroVMKit makes a directory with the assets of a microVM: QEMU, a kernel and its modules.
	MicroVMKit = Recipe{
		name:      "microvm",
		suite:     debian12,
		script:    microVMScript,
		extension: ".kit",
		follows:   aptLists{"qemu-system-x86", "linux-image-cloud-amd64", "seabios", "e2fsprogs", "libc6"},
	}
)

// Recipes has all recipes by name.
var Recipes = map[string]Recipe{
	Base.name:            Base,
	CodeInterpreter.name: CodeInterpreter,
	Docker.name:          Docker,
	Desktop.name:         Desktop,
	MicroVMKit.name:      MicroVMKit,
}

// cache returns the recipe's directory. All servers of a user share it, since a build takes minutes.
func (r Recipe) cache() string {
	dir, err := os.UserCacheDir()
	if err != nil {
		dir = "/var/cache"
	}
	sum := sha256.Sum256([]byte(r.suite + r.script + r.morePackages + r.moreSteps + runtime.GOARCH))
	return filepath.Join(dir, "ramet", r.name+"-"+hex.EncodeToString(sum[:8]))
}

// Cached returns the path of the image, in the cache or where a package has installed it.
// It returns an empty string if the image has yet to be built.
func (r Recipe) Cached() string {
	program, _ := os.Executable() // Without it, there is only the cache.
	installed := filepath.Join(filepath.Dir(program), "../share/ramet", filepath.Base(r.cache()))
	for _, dir := range []string{r.cache(), installed} {
		entries, _ := os.ReadDir(dir) // Either directory may be missing.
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
	cached := r.Cached()
	if cached != "" && !r.isOutdated(ctx, cached) {
		return cached, nil
	}
	lock, err := r.lockCache(ctx, progress)
	if err != nil {
		return "", err
	}
	defer lock.Close()
	cached = r.Cached() // Another process may have built the image meanwhile.
	if cached != "" && !r.isOutdated(ctx, cached) {
		return cached, nil
	}
	if r.follows != nil {
		return r.renew(ctx, cached, progress)
	}
	return r.buildIntoCache(ctx, progress)
}

// lockCache returns a file that holds the lock until it is closed.
func (r Recipe) lockCache(ctx context.Context, progress func(step string)) (*os.File, error) {
	if err := os.MkdirAll(r.cache(), 0o700); err != nil {
		return nil, err
	}
	lock, err := os.Open(r.cache())
	if err != nil {
		return nil, err
	}
	for {
		err := unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		if err != unix.EWOULDBLOCK {
			return lock, nil // On a file system without locks, the build goes ahead too.
		}
		progress("waiting for another process that is building it")
		select {
		case <-time.After(time.Second):
		case <-ctx.Done():
			_ = lock.Close()
			return nil, context.Cause(ctx)
		}
	}
}
