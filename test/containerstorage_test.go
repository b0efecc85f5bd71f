package test

import (
	"math/rand/v2"
	"testing"

	ramet "ramet/sdk/go"
)

// These tests do to /var/lib/docker what Docker does, and need no daemon.

const removeWhileListing = `
import os
os.mkdir("crowd")
for i in range(9000):
    os.mknod(f"crowd/{i:0100}")
removed = 0
for entry in os.scandir("crowd"):
    os.unlink(entry.path)
    removed += 1
os.rmdir("crowd")
print(removed)
`

func TestDockerStorage(t *testing.T) {
	onlyOnGVisor(t, "sentry's disk")
	s := startServer(t)
	image := s.plantDisk()

	// Each prepares diskRoot, and random statements must then do there what they do on the host.
	for name, prepare := range map[string]string{
		"a volume":           "cp -a /world volume; mount --bind volume /world",
		"a container's root": "cp -a /world image; mkdir init diff work; mount -t overlay -o lowerdir=init:image,upperdir=diff,workdir=work overlay /world",
	} {
		t.Run(name, func(t *testing.T) {
			w := &twin{box: s.box(ramet.CreateOptions{Template: "disk"}), chance: rand.New(rand.NewPCG(seed(), 4))}
			w.t = t
			w.run("cd /var/lib/docker; " + prepare)
			w.startDriver()
			w.replay(image.log)
			f := &diskFamily{t, w.chance, image, []*twin{w}}
			for range scaled(1, 15) {
				f.live(f.fork, f.pause)
			}
			for _, member := range f.members {
				member.check()
				member.discard()
			}
		})
	}

	t.Run("it is a part of the disk, and of no diff", func(t *testing.T) {
		b := s.box(ramet.CreateOptions{Template: "disk", DiskMiB: 64})
		b.t = t
		before := b.fork(1)[0]
		equal(t, b.run("cd /var/lib/docker; python3 -c '"+removeWhileListing+"'"), "9000")
		b.run("cd /var/lib/docker; head -c 40M /dev/zero >layer; mknod whiteout c 0 0")
		b.run(`cd /var/lib/docker; python3 -c 'import socket; socket.socket(socket.AF_UNIX).bind("socket")'`)
		equal(t, b.diff(before.sandbox.Now()), nil)
		contains(t, b.exec(ramet.Command{Line: "head -c 40M /dev/zero >/more; rm /more"}).Stderr, "No space left on device")

		must(t, errorOf(b.sandbox.Pause(bounded(t), ramet.PauseOptions{FilesOnly: true})))
		equal(t, b.run("cd /var/lib/docker; stat -c '%n: %F %s' *"), "layer: regular file 41943040\nsocket: socket 0\nwhiteout: character special file 0")
	})

	t.Run("an overlay that is gone holds no room", func(t *testing.T) {
		b := s.box(ramet.CreateOptions{Template: "disk"})
		b.t = t
		free := b.run("sync; " + diskUse)
		b.run(`cd /var/lib/docker
			mkdir -p image/dir init diff work merged
			head -c 1M /dev/zero >image/dir/file
			mount -n -t overlay -o lowerdir=init:image,upperdir=diff,workdir=work overlay merged
			cp merged/dir/file merged/dir/copy
			umount -n merged
			rm -r *`)
		b.awaitFree(free)
	})

	t.Run("it hides none of the root's files", func(t *testing.T) {
		b := s.box(ramet.CreateOptions{})
		b.t = t
		b.run("sudo mkdir /var/lib/docker; echo mine | sudo tee /var/lib/docker/file")
		must(t, errorOf(b.sandbox.Pause(bounded(t), ramet.PauseOptions{FilesOnly: true})))
		equal(t, b.run("cat /var/lib/docker/file"), "mine")
	})
}

// deviceFilters attaches programs as runc does, and prints what each attempt gives.
const deviceFilters = `
import ctypes, errno, os, platform, struct, sys
libc = ctypes.CDLL(None, use_errno=True)
DEVICE, SOCKET = (15, 6), (8, 0)

def bpf(command, fields):
    result = libc.syscall({"x86_64": 321, "aarch64": 280}[platform.machine()], command, fields, len(fields))
    if result < 0:
        raise OSError(ctypes.get_errno(), "bpf")
    return result

def load(kind, *instructions):
    code = ctypes.create_string_buffer(b"".join(struct.pack("BBhi", *each) for each in instructions))
    license = ctypes.create_string_buffer(b"MIT")
    return bpf(5, struct.pack("IIQQ", kind[0], len(instructions), ctypes.addressof(code), ctypes.addressof(license)))

def attach(kind, cgroup, program):
    bpf(8, struct.pack("IIII", os.open(cgroup, os.O_RDONLY), program, kind[1], 2))

def attempt(action, *arguments):
    try:
        action(*arguments)
        print("ok", end=" ")
    except OSError as error:
        print(errno.errorcode[error.errno], end=" ")

ALLOW = [(0xb4, 0, 0, 1), (0x95, 0, 0, 0)]
DENY = [(0xb4, 0, 0, 0), (0x95, 0, 0, 0)]
outer = "/sys/fs/cgroup/outer"
inner = outer + "/inner"
if sys.argv[1] == "attach":
    os.makedirs(inner)
    attach(DEVICE, outer, load(DEVICE, (0x61, 0x12, 8, 0), (0x55, 2, 2, 5), *DENY, *ALLOW))  # not /dev/zero
    attach(DEVICE, inner, load(DEVICE, (0x61, 0x12, 0, 0), (0x74, 2, 0, 16), (0x54, 2, 0, 5), (0x55, 2, 2, 0), *ALLOW, *DENY))  # only reads
    attempt(load, DEVICE, (0x05, 0, -1, 0), *ALLOW)
    attempt(load, DEVICE, (0x05, 0, 2, 0), *ALLOW)
    attempt(load, DEVICE, (0x61, 0x12, 12, 0), *ALLOW)
    attempt(load, DEVICE, (0xb4, 11, 0, 0), *ALLOW)
    attempt(load, DEVICE, (0xb4, 0, 0, 0))
    attempt(attach, SOCKET, inner, load(SOCKET, *DENY))
else:
    with open(inner + "/cgroup.procs", "w") as members:
        members.write("0")
    attempt(os.open, "/dev/null", os.O_RDONLY)
    attempt(os.open, "/dev/null", os.O_RDWR)
    attempt(os.open, "/dev/zero", os.O_RDONLY)
    attempt(os.mknod, "/dev/another", 0o20666, os.makedev(1, 3))
`

func TestDeviceFilters(t *testing.T) {
	onlyOnGVisor(t, "sentry's eBPF")
	parent := startServer(t).box(ramet.CreateOptions{})
	run := func(b *box, verb string) string {
		result := b.exec(ramet.Command{User: "root", Argv: []string{"python3", "-c", deviceFilters, verb}})
		return result.Stdout + result.Stderr
	}
	equal(t, run(parent, "attach"), "EINVAL EINVAL EINVAL EINVAL EINVAL EINVAL ")
	child := parent.fork(1)[0]
	equal(t, run(child, "use"), "ok EPERM EPERM EPERM ")
	child.run("head -c1 /dev/zero >/dev/null")
}
