//go:build hosts

package test

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// hostFiles is what test/vm/host.sh has built.
var hostFiles, _ = filepath.Abs("../.build/vm/host")

// emulatedHost is a Debian with systemd and cgroup v2, on the cluster's bridge.
type emulatedHost struct {
	t                   *testing.T
	name, address, user string
	qemu                *exec.Cmd
}

// bootHost takes files that the host sees as the disks vdb, vdc and so on, and cannot change. It does not wait.
func bootHost(t *testing.T, number int, disks ...string) *emulatedHost {
	h := &emulatedHost{t: t, user: "root", name: fmt.Sprint("host", number), address: fmt.Sprint("10.77.0.", 100+number)}
	tap, console := fmt.Sprint("tap", number), new(syncBuffer)
	must(t, ip("tuntap add "+tap+" mode tap", "link set "+tap+" master fleet up"))
	// Calibrating the clock is unreliable under emulation.
	arguments := strings.Fields(fmt.Sprintf(`-M q35 -accel tcg,thread=multi -cpu max -smp 2 -m 4G -nodefaults -no-user-config -display none -serial stdio
		-device virtio-rng-pci -nic tap,ifname=%s,script=no,downscript=no,model=virtio-net-pci,mac=52:54:00:00:00:%02x`, tap, number))
	arguments = append(arguments, "-kernel", hostFiles+"/kernel", "-initrd", hostFiles+"/initrd", "-drive", "if=virtio,format=raw,snapshot=on,file="+hostFiles+"/disk.ext4",
		"-append", "root=/dev/vda rw console=ttyS0 quiet net.ifnames=0 mitigations=off tsc_early_khz=2600000 tsc=reliable no_timer_check systemd.hostname="+h.name+" address="+h.address)
	for _, disk := range disks {
		arguments = append(arguments, "-drive", "if=virtio,format=raw,snapshot=on,file="+disk)
	}
	h.qemu = exec.Command("qemu-system-x86_64", arguments...)
	h.qemu.Stdout, h.qemu.Stderr = console, console
	must(t, h.qemu.Start())
	t.Cleanup(func() {
		if t.Failed() {
			journal, _ := h.try("journalctl --no-pager -n 60; tail -n 40 log /var/log/containers/*")
			t.Logf("%s:\n%s\n%s", h.name, console, journal)
		}
		_, _ = h.qemu.Process.Kill(), h.qemu.Wait()
		must(t, ip("link del "+tap))
	})
	return h
}

func (h *emulatedHost) try(script string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Minute)
	defer cancel()
	ssh := exec.CommandContext(ctx, "ssh", "-F", "none", "-i", hostFiles+"/key", "-o", "StrictHostKeyChecking=no", "-o", "UserKnownHostsFile=/dev/null", "-o", "LogLevel=error",
		"-o", "ConnectTimeout=60", "-o", "ServerAliveInterval=60", "-o", "BatchMode=yes", h.user+"@"+h.address, `bash --norc -euo pipefail -c "$(cat)"`)
	ssh.Stdin = strings.NewReader(script)
	output, err := ssh.CombinedOutput()
	return strings.TrimSpace(string(output)), err
}

func (h *emulatedHost) run(script string) string {
	h.t.Helper()
	output, err := h.try(script)
	if err != nil {
		h.t.Fatalf("%s: %.300s: %v\n%s", h.name, script, err, output)
	}
	return output
}

func (h *emulatedHost) await(script string) {
	h.t.Helper()
	eventually(h.t, h.name+": "+script, func() bool {
		time.Sleep(time.Second)
		return errorOf(h.try(script)) == nil
	})
}
