package test

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/ed25519"
	"encoding/pem"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/crypto/ssh"

	"ramet/internal/app/server"
	ramet "ramet/sdk/go"
)

// TestBuildOperationsAtLength has what takes too many sandboxes for TestTemplates.
func TestBuildOperationsAtLength(t *testing.T) {
	runImageTests(t, func(*server.Options) {}, map[string]func(imageTest){
		"users":              commandUsers,
		"caches":             cacheMounts,
		"shared caches":      sharedCacheMounts,
		"networks":           stepNetworks,
		"an SSH agent":       sshMounts,
		"copies":             copyFlags,
		"scratch":            stepsOnScratch,
		"failures":           failedOperations,
		"the CLI":            secretsFromCLI,
		"a step's sandbox":   stepIsClosedToCallers,
		"a costly line":      costlyDockerfile,
		"many layers":        stepsOnManyLayers,
		"a long build":       longBuildKeepsFewImages,
		"the gateway's root": stepTrustsGateway,
	})
}

// output builds a Dockerfile, and returns only what its commands have printed.
func (t imageTest) output(options ramet.BuildOptions, context ...member) string {
	t.Helper()
	output, err := t.tryOutput(options, context...)
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return output
}

func (t imageTest) tryOutput(options ramet.BuildOptions, context ...member) (string, error) {
	var output strings.Builder
	options.Progress = func(p ramet.Progress) {
		if p.Type == "output" && p.Text != "cached\n" {
			output.WriteString(p.Text)
		}
	}
	if context != nil {
		options.Context = bytes.NewReader(tarOf(t.T, context...))
	}
	_, err := t.s.Build(bounded(t.T), "built", options)
	return strings.TrimSpace(output.String()), err
}

// runMounts has every kind of mount but ssh in one step.
func runMounts(t imageTest) {
	const token = "swordfish-5f3a"
	options := ramet.BuildOptions{
		Secrets: map[string][]byte{"token": []byte(token + "\n"), "word": []byte("sesame")},
		Args:    map[string]string{"HTTPS_PROXY": "http://proxy.test:3128"},
		Dockerfile: t.from() + `
RUN --mount=target=/in/ro --mount=source=dir,target=/in/rw,rw --mount=source=a,target=/in/file \
    --mount=type=cache,target=/var/cache/c --mount=type=tmpfs,target=/in/memory,size=64k \
    --mount=type=secret,id=token,uid=1234,gid=99,mode=0440 --mount=type=secret,id=word,env=WORD --mount=type=secret,id=absent <<END
cat /in/ro/a /in/rw/b /in/file; touch /in/ro/new 2>/dev/null || echo read-only
echo x >/in/rw/b; cat /in/ro/dir/b; echo x >/var/cache/c/x; echo kept >/kept
head -c 100000 /dev/zero >/in/memory/x 2>/dev/null || echo full
stat -c '%n %u:%g %a %s' /run/secrets/*; cat /run/secrets/token; echo "<$WORD> ${#WORD}"
echo $$ $(hostname) $HOME $HTTPS_PROXY $https_proxy; sleep 1000 &
END`,
	}
	equal(t.T, t.output(options, file("a", "a\n"), file("dir/b", "b\n")), `a
b
a
read-only
b
full
/run/secrets/token 1234:99 440 15
****
<****> 6
1 buildkitsandbox /root http://proxy.test:3128 http://proxy.test:3128`)
	equal(t.T, t.of("built").run("cat /kept; ls -d /in /var/cache /run/secrets 2>/dev/null; printf %s $WORD$HTTPS_PROXY"), "kept")
	equal(t.T, t.s.script(t.s.dataDir, "grep -rlaF --exclude='*.erofs' "+token+" images ramet.db* || true"), "")
}

func commandUsers(t imageTest) {
	const show = "RUN echo $(id -u) $(id -G) $HOME $PWD >/dev/stdout\n"
	dockerfile := t.from() + "RUN echo extra:x:7:app >>/etc/group\n"
	for _, user := range []string{"app", "app:7", "4321", "4321:5"} {
		dockerfile += "USER " + user + "\n" + show
	}
	dockerfile += "ENV HOME=/own\nRUN echo $HOME $USER $LANG $PATH"
	equal(t.T, t.output(ramet.BuildOptions{Dockerfile: dockerfile}), `1234 99 7 /srv /
1234 7 /srv /
4321 0 / /
4321 5 / /
/own /usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin`)
}

func cacheMounts(t imageTest) {
	from := t.from()
	runs := 0
	run := func(mount, line string) ramet.BuildOptions {
		runs++
		return ramet.BuildOptions{Dockerfile: from + "RUN --mount=type=cache,target=/c," + mount + " " + line + " # " + itoa(runs)}
	}
	t.output(run("id=one", "touch /c/a /c/b; ln /c/a /c/link"))
	_, err := t.tryOutput(run("id=one", "rm /c/b; touch /c/failed; exit 1"))
	refused(t.T, err, ramet.InvalidArgument, "code 1")
	equal(t.T, t.output(run("id=one,ro", "cd /c; echo *; stat -c %h a; touch new 2>/dev/null || echo read-only")), "a failed link\n2\nread-only")
	equal(t.T, t.output(run("id=two", "ls /c")), "")

	other := t
	other.s = &testServer{Client: t.s.tenant()}
	equal(t.T, other.output(run("id=one", "ls /c")), "")

	afresh := run("id=one", "ls /c; touch /c/fresh")
	afresh.Dockerfile += "\nRUN --mount=type=cache,id=one,target=/elsewhere ls /elsewhere"
	afresh.NoCache = true
	equal(t.T, t.output(afresh), "fresh")

	const owned = "id=owned,uid=1234,gid=99,mode=0700"
	t.output(run(owned, "touch /c/a"))
	equal(t.T, t.output(run(owned, "stat -c '%u:%g %a' /c; ls /c")), "1234:99 700\na")
	seeded := "id=seeded,source=/etc,from=" + t.push("small")
	t.output(run(seeded, "rm /c/group"))
	equal(t.T, t.output(run(seeded, "ls /c")), "passwd")
}

func sharedCacheMounts(t imageTest) {
	from := t.from()
	inParallel := func(sharing, line string) {
		var building sync.WaitGroup
		for _, name := range []string{"a", "b"} {
			building.Go(func() {
				dockerfile := from + "RUN --mount=type=cache,target=/c,id=both,sharing=" + sharing + " NAME=" + name + "; " + line
				if log, err := t.build(name, ramet.BuildOptions{Dockerfile: dockerfile}); err != nil {
					t.Error(err, log)
				}
			})
		}
		building.Wait()
	}
	t.output(ramet.BuildOptions{Dockerfile: from + "RUN --mount=type=cache,target=/c,id=both touch /c/log"})
	inParallel("shared", "mkdir -p /c/new; touch /c/new/$NAME; sleep 1")
	inParallel("locked", "echo line >>/c/log; sleep 1")
	equal(t.T, t.output(ramet.BuildOptions{Dockerfile: from + "RUN --mount=type=cache,target=/c,id=both cd /c; echo new/*; cat log"}), "new/a new/b\nline\nline")
}

func stepNetworks(t imageTest) {
	const fetch = " (wget -qO- http://ok.test 2>/dev/null || printf unreachable); echo\n"
	dockerfile := t.from() + "RUN --network=none" + fetch + "RUN --network=host --security=insecure" + fetch
	equal(t.T, t.output(ramet.BuildOptions{Dockerfile: dockerfile}), "unreachable\nok.test at "+siteA)
	equal(t.T, t.output(ramet.BuildOptions{Dockerfile: dockerfile, Network: ramet.Network{Disabled: true}}), "unreachable\nunreachable")
}

func newSSHKey(t *testing.T) (private, public string) {
	publicKey, privateKey, err := ed25519.GenerateKey(nil)
	must(t, err)
	block, err := ssh.MarshalPrivateKey(privateKey, "")
	must(t, err)
	encoded, err := ssh.NewPublicKey(publicKey)
	must(t, err)
	return string(pem.EncodeToMemory(block)), strings.TrimSpace(string(ssh.MarshalAuthorizedKey(encoded)))
}

func sshMounts(t imageTest) {
	private, public := newSSHKey(t.T)
	// This asks an agent for its keys, and prints the first.
	const listKeys = `import base64, os, socket
s = socket.socket(socket.AF_UNIX)
s.connect(os.environ["SSH_AUTH_SOCK"])
s.sendall(bytes([0, 0, 0, 1, 11]))
print("ssh-ed25519", base64.b64encode(s.makefile("rb").read(64)[13:]).decode())`
	options := ramet.BuildOptions{SSH: map[string][]string{"default": {private}}, Dockerfile: `FROM template:base
RUN --mount=type=ssh,uid=1000,required <<END
#!/usr/bin/env python3
` + listKeys + `
END
RUN --mount=type=ssh,id=other test ! -e $SSH_AUTH_SOCK && test ! -e /run/buildkit && echo gone`}
	equal(t.T, t.output(options), public+"\ngone")
}

func compressed(t *testing.T, program string, content []byte) string {
	command := exec.Command(program)
	command.Stdin = bytes.NewReader(content)
	output, err := command.Output()
	must(t, err)
	return string(output)
}

func copyFlags(t imageTest) {
	packed := file("in/side", "tar\n")
	packed.Uid = 7
	archive := tarOf(t.T, packed, link(tar.TypeLink, "in/twin", "in/side"))
	context := []member{
		file("src/a.go", ""), file("src/a.md", ""), file("src/deep/b.go", ""), file("hosts", "copied\n"),
		file("xz", compressed(t.T, "xz", archive)), file("gz", compressed(t.T, "gzip", archive)), file("not.tar", "text"),
	}
	t.output(ramet.BuildOptions{Dockerfile: t.from() + `
COPY --parents --chmod=u+x,go-r src/./**/*.go /out/parents/
COPY --exclude=*.md --exclude=deep --chown=app src /out/exclude
COPY --link --chown=5:6 src/*.md /out/link/
ADD xz not.tar /out/xz/
ADD --chown=app:staff gz /out/gz
ADD --unpack=false gz /out/packed
COPY hosts /etc/hosts
FROM ` + t.push("small") + `
COPY --from=0 /out /etc/hosts /out/`}, context...)
	equal(t.T, t.of("built").run("cd /out; cat hosts; find * -type f | sort | xargs stat -c '%n %u:%g %a %h'"), `copied
exclude/a.go 1234:99 644 1
gz/in/side 1234:99 644 2
gz/in/twin 1234:99 644 2
hosts 0:0 644 1
link/a.md 5:6 644 1
packed 0:0 644 1
parents/a.go 0:0 700 1
parents/deep/b.go 0:0 700 1
xz/in/side 0:0 644 2
xz/in/twin 0:0 644 2
xz/not.tar 0:0 644 1`)
}

// stepsOnScratch shows that a layer has nothing of the sandbox's own.
func stepsOnScratch(t imageTest) {
	small := t.push("small")
	equal(t.T, t.output(ramet.BuildOptions{Dockerfile: `FROM scratch AS empty
WORKDIR /work
RUN --mount=from=` + small + `,source=/bin,target=/bin ["/bin/busybox", "touch", "made"]
FROM ` + small + `
RUN --mount=from=empty,target=/stage cd /stage; find . | sort`}), ".\n./work\n./work/made")
}

func failedOperations(t imageTest) {
	from := t.from()
	for cause, options := range map[string]ramet.BuildOptions{
		`requires the secret "token"`:     {Dockerfile: from + "RUN --mount=type=secret,id=token,required true"},
		`requires the SSH keys "default"`: {Dockerfile: from + "RUN --mount=type=ssh,required true"},
		"unable to find user nobody":      {Dockerfile: from + "USER nobody\nRUN true"},
		"executable file not found":       {Dockerfile: from + `RUN ["absent"]`},
		"code 125":                        {Dockerfile: from + "RUN exit 125"},
		`absent" is not in`:               {Dockerfile: from + "RUN --mount=source=absent,target=/in true"},
		"/etc/passwd/below":               {Dockerfile: from + "COPY a /etc/passwd/below/"},
		"is not a private key":            {Dockerfile: from, SSH: map[string][]string{"default": {"text"}}},
		"the limit is 512000":             {Dockerfile: from, Secrets: map[string][]byte{"large": make([]byte, 600<<10)}},
	} {
		_, err := t.tryOutput(options, file("a", ""))
		refused(t.T, err, ramet.InvalidArgument, cause)
	}
}

// costlyDockerfile has a line that BuildKit's parser would need many minutes for.
func costlyDockerfile(t imageTest) {
	opening := strings.Repeat(strings.Repeat("${a:-", 10_000)+"\\\n", 15)
	closing := strings.Repeat(strings.Repeat("}", 10_000)+"\\\n", 15)
	_, err := t.tryOutput(ramet.BuildOptions{Dockerfile: t.from() + "RUN <<END " + opening + closing + "\nEND"})
	refused(t.T, err, ramet.InvalidArgument, "expands to too much")
}

func secretsFromCLI(t imageTest) {
	dir := t.TempDir()
	private, _ := newSSHKey(t.T)
	dockerfile := t.from() + "RUN --mount=type=secret,id=a --mount=type=secret,id=b --mount=type=ssh,required wc -c </run/secrets/a; wc -c </run/secrets/b"
	must(t.T, os.WriteFile(filepath.Join(dir, "Dockerfile"), []byte(dockerfile), 0o644))
	must(t.T, os.WriteFile(filepath.Join(dir, "key"), []byte(private), 0o600))
	must(t.T, os.WriteFile(filepath.Join(dir, "value"), []byte("\xff\x00\xfe"), 0o600))
	equal(t.T, t.s.script(dir, "B=sesame ramet template build cli --secret id=a,src=value --secret id=b,env=B --ssh default=key 2>&1 | tail -3"), "3\n6\ncli:latest")
}

func stepIsClosedToCallers(t imageTest) {
	ctx, cancel := context.WithCancel(bounded(t.T))
	defer cancel()
	options := ramet.BuildOptions{Dockerfile: t.from() + "RUN echo begun; sleep 1000"}
	options.Progress = func(p ramet.Progress) {
		if p.Text != "begun\n" {
			return
		}
		defer cancel()
		running, err := t.s.List(ctx, ramet.Running)
		must(t.T, err)
		step := t.s.Sandbox(running[0].ID)
		const cause = "a step of a build"
		for _, command := range []string{"pause %s", "fork %s", "snapshot take %s", "template commit %s stolen", "exec %s true", "cp /etc/passwd %s:/dev/shm/plan"} {
			contains(t.T, t.s.script("/", "ramet "+fmt.Sprintf(command, step.ID)+" 2>&1 || true"), cause)
		}
		refused(t.T, errorOf(step.SetNetwork(ctx, ramet.Network{Public: true})), ramet.Conflict, cause)
		refused(t.T, errorOf(step.SetMounts(ctx)), ramet.Conflict, cause)
	}
	equal(t.T, errorOf(t.s.Build(ctx, "waiting", options)), context.Canceled)
	t.awaitNoSandboxes()
}

// stepsOnManyLayers has more layers in one step than an image can have.
func stepsOnManyLayers(t imageTest) {
	deep := func(name string) string {
		layers := []v1.Layer{t.base}
		for i := range 70 {
			layers = append(layers, layerOf(t.T, tarOf(t.T, file(name+"/"+itoa(i), ""))))
		}
		return t.registry.push(name, imageOf(t.T, v1.Config{}, layers...))
	}
	dockerfile := "FROM " + deep("a") + "\nRUN --mount=from=" + deep("b") + ",target=/in ls /a | wc -l; ls /in/b | wc -l"
	equal(t.T, t.output(ramet.BuildOptions{Dockerfile: dockerfile}), "70\n70")
}

func longBuildKeepsFewImages(t imageTest) {
	const copies = 12
	images := func() int { return len(glob(t.s.dataDir + "/images/*.erofs")) }
	dockerfile := t.from()
	t.output(ramet.BuildOptions{Dockerfile: dockerfile})
	before := images()
	for i := range copies {
		dockerfile += "COPY a /" + itoa(i) + "\n"
	}
	var during int
	options := ramet.BuildOptions{Dockerfile: dockerfile + "RUN echo last", Context: bytes.NewReader(tarOf(t.T, file("a", "")))}
	options.Progress = func(p ramet.Progress) {
		if p.Text == "last\n" {
			during = images()
		}
	}
	must(t.T, errorOf(t.s.Build(bounded(t.T), "long", options)))
	if during == 0 || during-before >= copies {
		t.Errorf("%d images have become %d", before, during)
	}
}

func stepTrustsGateway(t imageTest) {
	const digest = "RUN --mount=from=%s,target=/stage cd /stage; find etc/ssl usr/local/share etc/pki 2>/dev/null | sort | md5sum; md5sum <etc/ssl/certs/ca-certificates.crt\n"
	dockerfile := "FROM template:base AS before\nFROM before AS after\nRUN sudo update-ca-certificates >/dev/null 2>&1; curl -sS https://ok.test; echo\n" +
		t.from() + fmt.Sprintf(digest, "before") + fmt.Sprintf(digest, "after")
	lines := strings.Split(t.output(ramet.BuildOptions{Dockerfile: dockerfile}), "\n")
	slices.Sort(lines)
	equal(t.T, len(slices.Compact(lines)), 3)
	equal(t.T, slices.Contains(lines, "ok.test at "+siteA), true)
}
