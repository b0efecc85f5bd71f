//go:build dockerfiles

package test

import (
	"bytes"
	"os/exec"
	"path/filepath"
	"testing"

	ramet "ramet/sdk/go"
)

// buildKit is the real builder. It runs in a sandbox of the template docker, which has runc.
type buildKit struct{ sandbox *ramet.Sandbox }

// entitlements are what Ramet allows every step, since the sandbox confines it anyway.
var entitlements = []string{"security.insecure", "network.host"}

func startBuildKit(s *dockerServer, contextDir string) buildKit {
	b := s.dockerBox(ramet.CreateOptions{MemoryMiB: 2048})
	copyExactly(b, contextDir, "/context", ".")
	copyExactly(b, dockerfileCases, "/cases", ".")
	copyExactly(b, buildKitTools, "/usr/local/bin", "buildkitd", "buildctl")
	// Only Docker's storage can be the upper layer of an overlay.
	daemon := []string{"buildkitd", "--root=/var/lib/docker/reference", "--oci-worker-snapshotter=overlayfs", "--oci-worker-net=host", "--containerd-worker=false"}
	b.start(ramet.Command{User: "root", Argv: appendFlags(daemon, "--allow-insecure-entitlement=", entitlements)})
	b.await("sudo buildctl debug workers")
	return buildKit{b.sandbox}
}

// copyExactly keeps the owners, set-id bits and extended attributes, which an upload of a directory drops.
func copyExactly(b *box, from, to string, names ...string) {
	const options = "--xattrs --xattrs-include='*' --numeric-owner"
	packed, err := exec.Command("sh", append([]string{"-c", "tar " + options + ` -cC "$@"`, "sh", from}, names...)...).Output()
	must(b.t, err)
	must(b.t, errorOf(b.files().Write(bounded(b.t), "/tmp/upload.tar", packed)))
	b.run("sudo mkdir -p " + to + " && sudo tar " + options + " -xpf /tmp/upload.tar -C " + to)
}

// build returns no image if the build fails.
func (k buildKit) build(t *testing.T, c dockerfileCase) (_ *builtImage, log string) {
	secrets, env := c.secretsInEnvironment()
	argv := []string{
		"buildctl", "build", "--progress=quiet", "--frontend=dockerfile.v0", "--local=context=/context", "--local=dockerfile=/cases",
		"--opt=filename=" + filepath.Base(c.file), "--opt=target=" + c.target,
		"--output=type=tar,dest=/tmp/files.tar", "--output=type=docker,compression=uncompressed,dest=/tmp/image.tar",
	}
	argv = appendFlags(argv, "--allow=", entitlements)
	argv = appendFlags(argv, "--opt=build-arg:", c.arguments)
	argv = appendFlags(argv, "--opt=context:", c.contexts)
	argv = appendFlags(argv, "--secret=", secrets)
	result, err := k.sandbox.Exec(bounded(t), ramet.Command{Argv: argv, Env: env, User: "root"})
	must(t, err)
	if result.ExitCode != 0 {
		return nil, result.Stderr
	}
	image, err := k.sandbox.Files().Read(bounded(t), "/tmp/image.tar")
	must(t, err)
	files, err := k.sandbox.Files().Read(bounded(t), "/tmp/files.tar")
	must(t, err)
	config, _ := readImageArchive(t, bytes.NewReader(image))
	return &builtImage{config: config, files: describeFiles(t, files)}, result.Stderr
}
