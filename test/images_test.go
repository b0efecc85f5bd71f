package test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-containerregistry/pkg/compression"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"ramet/internal/app/server"
	ramet "ramet/sdk/go"
)

// imageTest has a server, a registry and a layer to build on.
type imageTest struct {
	*testing.T
	s        *testServer
	registry *testRegistry
	base     v1.Layer
}

func runImageTests(t *testing.T, adjust func(*server.Options), tests map[string]func(imageTest)) {
	w := newInternet(t)
	shared := imageTest{t, startServer(t, w.options, adjust), w.serveRegistry(), busybox(t)}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			shared.T = t
			test(shared)
			shared.s.deleteAllBut("")
		})
	}
}

func (t imageTest) push(repository string, members ...member) string {
	return t.registry.push(repository, imageOf(t.T, v1.Config{}, t.base, layerOf(t.T, tarOf(t.T, members...))))
}

func (t imageTest) create(options ramet.CreateOptions) (*ramet.Sandbox, error) {
	return t.s.Create(bounded(t.T), options)
}

func (t imageTest) box(options ramet.CreateOptions) *box {
	t.Helper()
	sandbox, err := t.create(options)
	must(t.T, err)
	return &box{t: t.T, server: t.s, sandbox: sandbox}
}

func (t imageTest) stored() []string { return glob(t.s.dataDir + "/images/*-*") }

func TestImages(t *testing.T) {
	mirrorLogins := filepath.Join(t.TempDir(), "logins.json")
	must(t, os.WriteFile(mirrorLogins, []byte("{}"), 0o600))
	runImageTests(t, func(o *server.Options) {
		o.Images.MaxImageMiB = 16
		o.Images.Mirrors = []string{"mirrored.test=" + registryHost + "/mirror", "other.test=" + registryHost + "/private"}
		o.Images.MirrorLogins = mirrorLogins
	}, map[string]func(imageTest){
		"files": imageFiles, "settings": imageSettings, "tags and sharing": imageTags, "logins and rules": imageAccess, "local": localImages, "bad ones": badImages,
		"interrupted pulls": interruptedPulls, "identity tokens": identityTokens, "lists": pulledLists,
		"entrypoints": imageEntrypoints, "environment and certificates": imageEnvironment,
		"mirrors": func(t imageTest) { misbehavingMirrors(t, mirrorLogins) },
		"exports": imageExports,
	})
}

func imageFiles(t imageTest) {
	owned := func(m member, mode int64, uid, gid int) member {
		m.Mode, m.Uid, m.Gid = mode, uid, gid
		return m
	}
	// The reference is GNU tar, with the deletions done by hand.
	lower := []member{
		dir("data"), dir("data/gone"), file("data/gone/a", "a"), file("data/removed", "b"), dir("data/opaque"), file("data/opaque/old", "c"), file("data/first", "linked"),
		link(tar.TypeLink, "data/second", "data/first"), link(tar.TypeLink, "data/third", "data/first"), dir("data/turned"), link(tar.TypeSymlink, "data/lib", "kept"),
		owned(dir("data/kept"), 0o1770, 7, 8), file("data/kept/old", ""), dir("data/many"), file("data/caf\xe9 \n", "odd"), file("data/-before-dot", "x"),
	}
	for i := range 400 {
		lower = append(lower, file(fmt.Sprintf("data/many/%0*d", 1+i%250, i), strings.Repeat("x", i*31)))
	}
	upper := []member{
		file("data/opaque/new", "d"), owned(file("data/setuid", "e"), 0o4755, 0, 0), owned(file("data/closed", "f"), 0, 70000, 65534), link(tar.TypeLink, "data/fourth", "data/first"),
		file("data/turned", "a file now"), link(tar.TypeSymlink, "data/far", strings.Repeat("../", 1360)), {Name: "data/pipe", Typeflag: tar.TypeFifo, Mode: 0o600}, file("data/lib/through", "g"),
		file("data/large", string(randomBytes(1<<20+1, 1))+string(make([]byte, 2<<20))),
	}
	deletions := []member{file("data/.wh.gone", ""), file("data/.wh.removed", ""), file("data/.wh.third", ""), file("data/opaque/.wh..wh..opq", "")}
	layers := []v1.Layer{t.base, layerOf(t.T, tarOf(t.T, lower...)), layerOf(t.T, tarOf(t.T, slices.Concat(upper, deletions)...), tarball.WithCompression(compression.ZStd))}
	b := t.box(ramet.CreateOptions{Image: t.registry.push("files", imageOf(t.T, v1.Config{}, layers...))})

	reference := t.TempDir()
	must(t.T, errors.Join(os.WriteFile(reference+"/1.tar", tarOf(t.T, lower...), 0o600), os.WriteFile(reference+"/2.tar", tarOf(t.T, upper...), 0o600)))
	const manifest = `cd data; { $b find . -type d -exec $b stat -c '%n %a %u %g' {} +; $b find . ! -type d -exec $b stat -c '%N %F %a %u %g %h %s %Y' {} +
		$b find . -type f -exec $b sha256sum {} +; } | $b sort | $b cat -v`
	want := t.s.script(reference, `b=/bin/busybox; tar xpf 1.tar --numeric-owner; rm -r data/{gone,removed,third,opaque/old,turned}; tar xpf 2.tar --numeric-owner; `+manifest)
	got := strings.Split(strings.TrimSpace(b.run("b=/bin/busybox; "+manifest)), "\n")
	for i, line := range strings.Split(want, "\n") {
		equal(t.T, got[i], line)
	}
	equal(t.T, len(got), strings.Count(want, "\n")+1)

	// All that a sandbox can do works on an image of several layers.
	b.run("echo changed >>/data/large; rm /data/closed")
	child := b.fork(1)[0]
	child.run("echo 1 >/data/opaque/new")
	child.pause()
	equal(t.T, child.diff(b.sandbox.Now()), []string{"c /data/opaque/new"})
	snapshot := b.snapshot("")
	packed, err := t.s.ExportSnapshot(bounded(t.T), snapshot.ID, ramet.ExportOptions{WithoutImage: true})
	must(t.T, err)
	tenant := t.s.tenant()
	refused(t.T, errorOf(tenant.ImportSnapshot(bounded(t.T), "", packed)), ramet.InvalidArgument, "image is not on this server")
	must(t.T, packed.Close())
	packed, err = t.s.ExportSnapshot(bounded(t.T), snapshot.ID, ramet.ExportOptions{})
	must(t.T, err)
	imported, err := tenant.ImportSnapshot(bounded(t.T), "", packed)
	must(t.T, errors.Join(err, packed.Close()))
	theirs, err := tenant.Create(bounded(t.T), ramet.CreateOptions{Snapshot: imported.ID})
	must(t.T, err)
	const sums = "sha256sum /data/large /data/many/*399"
	equal(t.T, (&box{t: t.T, sandbox: theirs}).run(sums), b.run(sums))
	must(t.T, errors.Join(theirs.Delete(bounded(t.T)), tenant.DeleteSnapshot(bounded(t.T), imported.ID), t.s.DeleteSnapshot(bounded(t.T), snapshot.ID)))
}

func imageSettings(t imageTest) {
	config := v1.Config{Env: []string{"A=1", "B=1", "C=1", "PATH=/opt/x:/bin"}, WorkingDir: "/srv/app", User: "1234"}
	b := t.box(ramet.CreateOptions{Image: t.registry.push("settings", imageOf(t.T, config, t.base)), Env: map[string]string{"B": "2", "C": "2"}, MemoryMiB: 100, CPUs: 1})
	const line, want = "echo $A $B $C $PATH $(pwd) $(id -u):$(id -g)", "1 2 3 /opt/x:/bin /srv/app 1234:99"
	check := func(b *box) {
		equal(t.T, b.exec(ramet.Command{Line: line, Env: map[string]string{"C": "3"}}).Stdout, want+"\n")
		equal(t.T, b.exec(ramet.Command{Line: line, Env: map[string]string{"C": "3"}, PTY: &ramet.TerminalSize{Columns: 80, Rows: 24}}).Stdout, want+"\r\n")
	}
	check(b)
	must(t.T, errorOf(b.files().Write(bounded(t.T), "note", []byte("kept"))))
	b.pause()
	check(b.fork(1)[0])
	must(t.T, errorOf(b.sandbox.Pause(bounded(t.T), ramet.PauseOptions{FilesOnly: true})))
	check(b)
	equal(t.T, b.run("cat note; touch /tmp/x; wget -qO- http://ok.test"), "keptok.test at "+siteA)
	snapshot := b.snapshot("")
	check(t.box(ramet.CreateOptions{Snapshot: snapshot.ID, FilesOnly: true}))
	must(t.T, t.s.DeleteSnapshot(bounded(t.T), snapshot.ID))

	// Not even a shell.
	program := file("id", string(readFile(t.T, "/bin/busybox")))
	program.Mode = 0o755
	bare := t.box(ramet.CreateOptions{Image: t.registry.push("bare", imageOf(t.T, v1.Config{User: "1001"}, layerOf(t.T, tarOf(t.T, program))))})
	equal(t.T, bare.exec(ramet.Command{Argv: []string{"/id"}}).Stdout, "uid=1001 gid=0 groups=0\n")
	refused(t.T, errorOf(bare.sandbox.Run(bounded(t.T), "true")), ramet.CommandNotFound, "/bin/sh")
}

func imageTags(t imageTest) {
	w, reference := t.registry.w, t.push("app:v1", file("version", "1"))
	must(t.T, errorOf(t.s.Pull(bounded(t.T), t.push("sibling"), ramet.PullOptions{})))
	w.saw("")
	var creating sync.WaitGroup
	for range 4 {
		creating.Go(func() {
			if _, err := t.create(ramet.CreateOptions{Image: reference}); err != nil {
				t.Error(err)
			}
		})
	}
	creating.Wait()
	equal(t.T, len(w.saw("/blobs/")), 2) // its configuration, and its own layer

	first, err := t.s.Pull(bounded(t.T), reference, ramet.PullOptions{IfMissing: true})
	must(t.T, err)
	t.push("app:v1", file("version", "2"))
	equal(t.T, t.box(ramet.CreateOptions{Image: reference}).run("cat version"), "1")
	var ends []ramet.LayerProgress
	must(t.T, errorOf(t.s.Pull(bounded(t.T), reference, ramet.PullOptions{Progress: func(p ramet.Progress) {
		if p.Layer.Done {
			ends = append(ends, *p.Layer)
		}
	}})))
	slices.SortFunc(ends, func(a, b ramet.LayerProgress) int { return a.Layer - b.Layer })
	equal(t.T, []any{len(ends), ends[0].Cached, ends[1].Bytes > 0, ends[1].Bytes}, []any{2, true, true, ends[1].Total})
	equal(t.T, t.box(ramet.CreateOptions{Image: reference}).run("cat version"), "2")
	equal(t.T, t.box(ramet.CreateOptions{Image: registryHost + "/app@" + first.Digest}).run("cat version"), "1")

	t.push("mirror/library/app:v1", file("version", "mirrored"))
	equal(t.T, t.s.script("/", "ramet run --image mirrored.test/library/app:v1 cat version 2>/dev/null; ramet image ls | grep -c ' *sha256:.* false' >/dev/null"), "mirrored")
	equal(t.T, w.saw("mirrored.test"), nil)
	must(t.T, t.s.DeleteImage(bounded(t.T), reference))
	refused(t.T, t.s.DeleteImage(bounded(t.T), reference), ramet.NotFound, "no image")
}

func imageAccess(t imageTest) {
	private, tenant := t.push("private/app", file("secret", "ours")), t.s.tenant()
	refused(t.T, errorOf(t.create(ramet.CreateOptions{Image: private})), ramet.PermissionDenied, "credentials")
	// The server's own logins are an admin's, and no other project sees what that has pulled.
	config := t.TempDir()
	must(t.T, os.WriteFile(config+"/config.json", []byte(`{"auths": {"`+registryHost+`": {"auth": "dGVhbTpzM2NyZXQ="}}}`), 0o600))
	t.Setenv("DOCKER_CONFIG", config)
	equal(t.T, t.box(ramet.CreateOptions{Image: private}).run("cat secret"), "ours")
	refused(t.T, errorOf(tenant.Create(bounded(t.T), ramet.CreateOptions{Image: private})), ramet.PermissionDenied, "credentials")
	key, err := t.s.CreateKey(bounded(t.T), ramet.KeyOptions{Project: "cli"})
	must(t.T, err)
	equal(t.T, t.s.script("/", "RAMET_API_KEY="+key.Secret+" ramet run --image "+private+" cat secret 2>/dev/null"), "ours")

	t.registry.w.saw("")
	for _, closed := range []string{intranet + "/app", "wiki.corp.test/app", "localhost:" + t.s.url[strings.LastIndex(t.s.url, ":")+1:] + "/app", t.push("redirected")} {
		refused(t.T, errorOf(tenant.Pull(bounded(t.T), closed, ramet.PullOptions{})), ramet.PermissionDenied, "the egress rules close")
	}
	equal(t.T, t.registry.w.saw(intranet), nil)
	must(t.T, t.s.SetCeiling(bounded(t.T), "default", ramet.Ceiling{Egress: ramet.Egress{Allow: []string{"other.test"}}}))
	refused(t.T, errorOf(t.s.Pull(bounded(t.T), private, ramet.PullOptions{})), ramet.PermissionDenied, "allow list")
	must(t.T, t.s.SetCeiling(bounded(t.T), "default", ramet.Ceiling{}))
}

func localImages(t imageTest) {
	dir, image := t.TempDir(), imageOf(t.T, v1.Config{}, t.base, layerOf(t.T, tarOf(t.T, file("where", "local"))))
	must(t.T, errorOf(layout.Write(filepath.Join(dir, "layout"), mutate.AppendManifests(empty.Index, mutate.IndexAddendum{Add: image}))))
	must(t.T, tarball.WriteToFile(filepath.Join(dir, "saved.tar"), name.MustParseReference("app:v1"), image))
	equal(t.T, t.s.script(dir, "for i in oci:layout docker-archive:saved.tar; do ramet run --image $i cat where 2>/dev/null; done"), "locallocal")
	refused(t.T, errorOf(t.s.tenant().Create(bounded(t.T), ramet.CreateOptions{Image: "oci:" + dir + "/layout"})), ramet.PermissionDenied, "only an admin")
	refused(t.T, errorOf(t.create(ramet.CreateOptions{Image: "oci:" + dir})), ramet.InvalidArgument, "index.json")
}

func badImages(t imageTest) {
	edited := func(repository string, edit func(*v1.ConfigFile)) string {
		image := imageOf(t.T, v1.Config{}, layerOf(t.T, tarOf(t.T, file(repository, ""))))
		return t.registry.push(repository, withConfig{image, edit})
	}
	before := t.stored()
	for cause, reference := range map[string]string{
		"leads out of the archive":   t.push("bad/path", file("a", ""), file("../../escaped", "x")),
		`"../../etc/shadow" leads`:   t.push("bad/hard", link(tar.TypeLink, "a", "../../etc/shadow")),
		"no file of the image":       t.push("bad/missing", link(tar.TypeLink, "a", "/etc/shadow")),
		"a link that leads out":      t.push("bad/soft", link(tar.TypeSymlink, "out", "../../.."), file("out/escaped", "x")),
		"a loop of links":            t.push("bad/loop", link(tar.TypeSymlink, "a", "a"), file("a/b", "x")),
		"leads out of its directory": t.push("bad/deletion", file("bin/.wh...", "")),
		"not a whole tar":            t.registry.push("bad/short", imageOf(t.T, v1.Config{}, layerOf(t.T, tarOf(t.T, file("a", string(make([]byte, 9000))))[:5000]))),
		"has come with the digest":   t.push("damaged", file("a", string(randomBytes(9000, 1)))),
		"its digest is":              edited("lying", func(c *v1.ConfigFile) { c.RootFS.DiffIDs[0].Hex = strings.Repeat("0", 64) }),
		"linux/s390x":                edited("foreign", func(c *v1.ConfigFile) { c.Architecture = "s390x" }),
		`/../a" is not a reference`:  registryHost + "/../a",
		"is not a reference":         "UPPER case",
	} {
		refused(t.T, errorOf(t.create(ramet.CreateOptions{Image: reference})), ramet.InvalidArgument, cause)
	}
	refused(t.T, errorOf(t.create(ramet.CreateOptions{Image: t.push("bad/large", file("zeros", string(make([]byte, 17<<20))))})), ramet.TooLarge, "16 MiB")
	refused(t.T, errorOf(t.create(ramet.CreateOptions{Image: edited("wordy", func(c *v1.ConfigFile) { c.Author = strings.Repeat("a", 9<<20) })})), ramet.TooLarge, "configuration")
	refused(t.T, errorOf(t.create(ramet.CreateOptions{Image: registryHost + "/nothing"})), ramet.NotFound, "nothing")
	refused(t.T, errorOf(t.create(ramet.CreateOptions{Image: "a", Template: "base"})), ramet.InvalidArgument, "does not go with")
	equal(t.T, t.stored(), before)
}

// withConfig is an image whose configuration may be untrue.
type withConfig struct {
	v1.Image
	edit func(*v1.ConfigFile)
}

func (i withConfig) RawConfigFile() ([]byte, error) {
	config, err := i.ConfigFile()
	config = config.DeepCopy()
	i.edit(config)
	encoded, _ := json.Marshal(config)
	return encoded, err
}

func (i withConfig) ConfigName() (v1.Hash, error) { return partial.ConfigName(i) }

func (i withConfig) RawManifest() ([]byte, error) {
	manifest, err := i.Manifest()
	manifest = manifest.DeepCopy()
	config, _ := i.RawConfigFile()
	manifest.Config.Digest, manifest.Config.Size, _ = v1.SHA256(bytes.NewReader(config))
	encoded, _ := json.Marshal(manifest)
	return encoded, err
}

func (i withConfig) Digest() (v1.Hash, error) { return partial.Digest(i) }

func TestColdImagesAreEvictedAndFetchedAgain(t *testing.T) {
	w := newInternet(t)
	flags := w.flags("--image-mib", "9")
	it := imageTest{t, startServerProcess(t, flags...), w.serveRegistry(), busybox(t)}
	var references []string
	for i := range 7 {
		references = append(references, it.push("app:"+itoa(i), file("own", itoa(i)), file("large", string(randomBytes(2<<20, byte(i))))))
	}
	running, paused := it.box(ramet.CreateOptions{Image: references[0]}), it.box(ramet.CreateOptions{Image: references[1]})
	paused.pause()
	// What a sandbox uses is known to a new server too.
	it.s.kill()
	must(t, os.WriteFile(it.s.dataDir+"/images/1.partial", nil, 0o600))
	it.s.startProcess(flags...)
	for _, reference := range references[2:] {
		must(t, it.box(ramet.CreateOptions{Image: reference}).sandbox.Delete(bounded(t)))
	}
	images, err := it.s.Images(bounded(t))
	must(t, err)
	equal(t, []bool{images[0].Evicted, images[1].Evicted, images[2].Evicted, images[6].Evicted}, []bool{false, false, true, false})
	equal(t, glob(it.s.dataDir+"/images/*.partial"), nil)

	running.pause()
	it.push("app:2", file("own", "moved"))
	equal(t, running.run("cat own")+paused.run("cat own")+it.box(ramet.CreateOptions{Image: references[2]}).run("cat own"), "012")
}

// TestALargeImage is of 5 GiB in the long tier, where offsets pass 32 bits.
func TestALargeImage(t *testing.T) {
	size, archive := int64(scaled(20<<20, 5<<30)), filepath.Join(t.TempDir(), "image.tar")
	large, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) {
		var head bytes.Buffer
		err := tar.NewWriter(&head).WriteHeader(&tar.Header{Name: "large", Mode: 0o644, Size: size})
		return io.NopCloser(io.MultiReader(&head, randomStream(size, 1), bytes.NewReader(tarOf(t, file("after", "whole"))))), err
	}, tarball.WithCompressionLevel(gzip.NoCompression))
	must(t, err)
	must(t, tarball.WriteToFile(archive, name.MustParseReference("large"), imageOf(t, v1.Config{}, large, busybox(t))))
	s := startServer(t)
	must(t, errorOf(s.Pull(t.Context(), "docker-archive:"+archive, ramet.PullOptions{})))
	b := s.box(ramet.CreateOptions{Image: "docker-archive:" + archive})
	result, err := b.sandbox.Run(t.Context(), "cat after; sha256sum <large")
	sum := sha256.New()
	must(t, errors.Join(err, errorOf(io.Copy(sum, randomStream(size, 1)))))
	equal(t, result.Stdout, fmt.Sprintf("whole%x  -\n", sum.Sum(nil)))
}
