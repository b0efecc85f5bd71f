package agent

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"path"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"ramet/internal/guest"
	"ramet/internal/guest/wire"
)

// The files that name a sandbox live in memory and are mounted into place, so
// that a new name needs no room on the disk and is no change to it.
const identityDir = "/dev/.ramet"

const unnamed = "ramet-template"

type identity struct {
	hostname atomic.Value
	// seed differs in every copy, which the runtime's own generator does not.
	seed     atomic.Uint64
	restores atomic.Uint64
	// coversBootID is set before the first identity comes.
	coversBootID bool
}

func (id *identity) random() uint32 {
	const goldenRatio = 0x9e3779b97f4a7c15
	return uint32(rand.NewPCG(id.seed.Add(goldenRatio), 0).Uint64())
}

func (id *identity) prepare(setup *guest.Setup) error {
	id.hostname.Store(unnamed)
	id.coversBootID = setup.CoverBootID
	if err := os.Mkdir(identityDir, 0o700); err != nil {
		return err
	}
	if id.coversBootID {
		if err := mountWholeProc(); err != nil {
			return fmt.Errorf("second proc: %w", err)
		}
	}
	if err := unix.Mount("ramet", identityDir, "tmpfs", 0, "mode=0711,size=1m"); err != nil {
		return err
	}
	contents := map[string]string{
		// sudo looks the host's name up, and waits if it cannot.
		"/etc/hosts":       "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n127.0.1.1\t" + unnamed + "\n",
		"/etc/resolv.conf": "nameserver " + netip.AddrFrom4(guest.GatewayAddress).String() + "\n",
		"/etc/hostname":    "",
	}
	if id.coversBootID {
		contents["/proc/sys/kernel/random/boot_id"] = ""
	}
	for target, content := range contents {
		if err := mountIdentityFile(target, content); err != nil {
			return fmt.Errorf("%s: %w", target, err)
		}
	}
	return nil
}

// mountWholeProc makes up for the mount over boot_id. Linux lets a user namespace mount /proc only
// if it has one already of which nothing is covered. This one is hidden under the identity files.
func mountWholeProc() error {
	const dir = identityDir + "/proc"
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	return unix.Mount("proc", dir, "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "")
}

func mountIdentityFile(target, content string) error {
	source := path.Join(identityDir, path.Base(target))
	if err := os.WriteFile(source, []byte(content), 0o644); err != nil {
		return err
	}
	if _, err := os.Stat(target); err != nil {
		_ = os.Remove(target) // It may be a link that leads nowhere.
		if err := os.MkdirAll(path.Dir(target), 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(target, nil, 0o644); err != nil {
			return err
		}
	}
	return unix.Mount(source, target, "", unix.MS_BIND, "")
}

func (a *agent) identify(next *guest.Identity, _ *wire.Stream) error {
	if !next.Renamed {
		a.identity.restores.Add(1)
		a.processes.wakeWriters()
		reseedPrograms(next)
		a.interpreters.restored(next)
		a.ends.clear() // They belong to the sandbox that was saved.
	}
	return a.identity.set(next)
}

func (id *identity) set(next *guest.Identity) error {
	id.seed.Store(next.Seed)
	previous := id.hostname.Swap(next.Hostname).(string)
	// The file is edited and not replaced, since the user may have added lines.
	hosts := bytes.ReplaceAll(readSmall(identityDir+"/hosts"), []byte(previous), []byte(next.Hostname))
	writeIdentityFile("hosts", strings.TrimSpace(string(hosts)))
	writeIdentityFile("hostname", next.Hostname)
	if id.coversBootID && next.BootID != "" {
		writeIdentityFile("boot_id", next.BootID)
	}
	return unix.Sethostname([]byte(next.Hostname))
}

// writeIdentityFile reports no error. A guest that has broken these files has harmed only itself, and may still run.
func writeIdentityFile(name, content string) {
	_ = writeSmall(path.Join(identityDir, name), content+"\n", unix.O_TRUNC|unix.O_NONBLOCK)
}
