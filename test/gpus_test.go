package test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	ramet "ramet/sdk/go"
)

// driverRoot stands in for a host with two GPUs. Its devices are all /dev/random, so nothing here shows that a GPU computes.
func driverRoot(t *testing.T, version string) string {
	root := t.TempDir()
	for name, content := range map[string]string{
		"proc/driver/nvidia/version": "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  " + version + "  Release Build\n", "proc/driver/nvidia/params": "ModifyDeviceFiles: 1\n",
		"usr/lib/x86_64-linux-gnu/libcuda.so." + version: "of the driver", "dev/other": "",
		"usr/local/nvidia/bin/nvidia-smi": "#!/bin/sh\necho smi", "usr/bin/nvidia-smi": "#!/bin/sh\necho a wrapper",
	} {
		must(t, errors.Join(os.MkdirAll(filepath.Dir(root+"/"+name), 0o755), os.WriteFile(root+"/"+name, []byte(content), 0o755)))
	}
	for _, name := range []string{"nvidiactl", "nvidia-uvm", "nvidia0", "nvidia1"} {
		must(t, unix.Mknod(root+"/dev/"+name, unix.S_IFCHR|0o600, int(unix.Mkdev(1, 8))))
	}
	return root
}

const supportedDriver = "580.65.06"

// askDriver makes CUDA's first request, which nvproxy copies in and passes to the host's device: first with no argument.
const askDriver = `python3 -c '
import errno, fcntl, os
for argument in 0, bytes(72):
    try: fcntl.ioctl(os.open("/dev/nvidiactl", os.O_RDWR), 0xC04846D2, argument)
    except OSError as e: print(errno.errorcode[e.errno])'`

const holdsGPU = `python3 -c '
import glob, mmap, os, time
held = [os.open(name, os.O_RDWR) for name in glob.glob("/dev/nvidia*")]
with open("mapped", "w+b") as f:
    f.truncate(4096); page = mmap.mmap(f.fileno(), 4096)
page[:3] = b"one"; print("up", flush=True); input(); page[:3] = b"two"; print("again", flush=True); input()'`

func TestGPUs(t *testing.T) {
	onlyOnGVisor(t, "GPUs")
	one, ctx := ramet.CreateOptions{GPUs: 1}, bounded(t)
	s := startServerProcess(t, "--nvidia-root", t.TempDir())
	refused(t, errorOf(s.Create(ctx, one)), ramet.InvalidArgument, byFleet("gpus: this server has none: its host has no NVIDIA driver", "gpus: no node of the fleet"))
	restart := func(version string) {
		s.kill()
		s.startProcess("--gpus", "all", "--nvidia-root", driverRoot(t, version), "--queue-timeout", "1s")
	}
	s.kill()
	s.startProcess("--nvidia-root", driverRoot(t, supportedDriver))
	refused(t, errorOf(s.Create(ctx, one)), ramet.InvalidArgument, "with --gpus all")
	restart("1.2.3")
	refused(t, errorOf(s.Create(ctx, one)), ramet.InvalidArgument, "unsupported Nvidia driver version: 01.02.03; gVisor supports")
	restart(supportedDriver)
	refused(t, errorOf(s.Create(ctx, ramet.CreateOptions{GPUs: 3})), ramet.InvalidArgument, "gpus")
	refused(t, errorOf(s.Create(ctx, ramet.CreateOptions{GPUs: 1, History: &ramet.History{}})), ramet.InvalidArgument, "history")
	refused(t, errorOf(s.Create(ctx, ramet.CreateOptions{GPUs: 1, Isolation: "microvm"})), ramet.InvalidArgument, "gpus")

	// Each has its own, even across a restart, and no way to the other's.
	first, plain := s.box(ramet.CreateOptions{GPUs: 1, Persistent: true}), s.box(usual)
	restart(supportedDriver)
	second := s.box(one)
	const list = "echo /dev/nvidia*"
	equal(t, []string{first.run(list), second.run(list), plain.run(list)}, []string{"/dev/nvidia-uvm /dev/nvidia0 /dev/nvidiactl", "/dev/nvidia-uvm /dev/nvidia1 /dev/nvidiactl", "/dev/nvidia*"})
	contains(t, first.fails("sudo sh -c 'mknod /dev/other c 195 1 && : </dev/other'"), "No such file")
	equal(t, glob(s.sentryOf(plain.sandbox.ID)+"/root/dev/*"), nil)
	equal(t, statusOf(s.sentryOf(first.sandbox.ID), "Seccomp"), "2")
	equal(t, first.run(askDriver+`; nvidia-smi; cat $LD_LIBRARY_PATH/libcuda.so.1 /proc/driver/nvidia/params`), "EFAULT\nEINVAL\nsmi\nof the driverModifyDeviceFiles: 0")
	refused(t, errorOf(s.Create(ctx, one)), ramet.Unavailable, "room")

	// Its memory is never saved, and its files are while it runs on.
	refused(t, errorOf(first.sandbox.Fork(ctx, ramet.ForkOptions{})), ramet.Conflict, "GPUs has no forks")
	refused(t, errorOf(first.sandbox.Pause(ctx, ramet.PauseOptions{})), ramet.Conflict, "set files_only")
	refused(t, errorOf(first.sandbox.Snapshot(ctx, ramet.SnapshotOptions{})), ramet.Conflict, "set files_only")
	refused(t, errorOf(s.Create(ctx, ramet.CreateOptions{GPUs: 1, Snapshot: plain.snapshot("").ID})), ramet.InvalidArgument, "set files_only")
	holder := first.start(ramet.Command{Line: holdsGPU, StdinOpen: true})
	first.awaitOutput(holder, "up")
	must(t, errorOf(first.sandbox.Snapshot(ctx, ramet.SnapshotOptions{Name: "files", FilesOnly: true})))
	must(t, first.process(holder).Write(ctx, []byte("\n")))
	first.awaitOutput(holder, "again")
	equal(t, first.diff(ramet.Ref{Snapshot: "files"}), []string{"c mapped"})
	must(t, first.sandbox.Close(ctx))
	third := s.box(ramet.CreateOptions{GPUs: 1, Snapshot: "files"})
	equal(t, third.run("head -c3 mapped; ls /dev/nvidia0"), "one/dev/nvidia0")
	second.remove()
	equal(t, first.run("head -c3 mapped; ls /dev/nvidia1; nvidia-smi"), "two/dev/nvidia1\nsmi")

	// A template's start command runs at each boot, and a quota holds.
	third.remove()
	must(t, errorOf(s.Build(ctx, "serves", ramet.BuildOptions{From: "template:base", TemplateSettings: ramet.TemplateSettings{Start: ramet.Startup{Command: "echo /dev/nvidia? >seen", ReadyCommand: "test -s seen"}}})))
	must(t, s.SetQuota(ctx, "default", ramet.Quota{Use: ramet.Use{GPUs: 1}}))
	refused(t, errorOf(s.Create(ctx, one)), ramet.LimitReached, "1 GPUs")
	first.remove()
	equal(t, s.box(ramet.CreateOptions{GPUs: 1, Template: "serves"}).run("cat seen")[:11], "/dev/nvidia")
}
