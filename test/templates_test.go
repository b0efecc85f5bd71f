package test

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
	"unicode/utf8"

	"ramet/internal/app/server"
	"ramet/internal/network/egress"
	ramet "ramet/sdk/go"
)

// build returns the log.
func (t imageTest) build(name string, options ramet.BuildOptions, context ...member) (string, error) {
	var log strings.Builder
	if options.Progress = func(p ramet.Progress) { log.WriteString(p.Text + "\n") }; context != nil {
		options.Context = bytes.NewReader(tarOf(t.T, context...))
	}
	_, err := t.s.Build(bounded(t.T), name, options)
	return log.String(), err
}

func (t imageTest) mustBuild(name string, options ramet.BuildOptions, context ...member) string {
	t.Helper()
	log, err := t.build(name, options, context...)
	if err != nil {
		t.Fatalf("%v\n%s", err, log)
	}
	return log
}

func (t imageTest) from() string { return "FROM " + t.push("small") + "\n" }

func (t imageTest) of(template string) *box { return t.box(ramet.CreateOptions{Template: template}) }

func TestTemplates(t *testing.T) {
	runImageTests(t, func(*server.Options) {}, map[string]func(imageTest){
		"triggers": inheritedTriggers, "parallel stages": parallelStages,
		"instructions": dockerfileInstructions, "as people save them": savedDockerfiles, "the cache": stepCache, "on base": stepsOnBase,
		"a start command": startCommand, "failures": failedBuilds, "the CLI": buildFromCLI,
		"mounts": runMounts, "extended attributes": imageXattrs, "commits": commits,
	})
}

func dockerfileInstructions(t imageTest) {
	executable := file("src/run.sh", "#!/bin/sh\necho ran")
	executable.Mode, executable.Uid = 0o755, 501
	t.mustBuild("app:v1", ramet.BuildOptions{Tags: []string{"latest"}, Args: map[string]string{"GIVEN": "given"}, Dockerfile: `
ARG BASE=` + t.push("small") + `
FROM $BASE AS tools
RUN mkdir -p /out/deep /usr/lib; echo built >/out/deep/a; ln /out/deep/a /out/b; ln -s usr/lib /lib; echo old >/out/deep/old
FROM nowhere.test/unused AS unused
FROM tools
ARG GIVEN=default OTHER=other
ENV A="x  y" PATH=/opt/bin:$PATH
ENV B=${A}-${GIVEN}-${MISSING:-none}
RUN rm -r /out/deep /bin/wget; mkdir /out/deep; echo $OTHER >/out/deep/new
WORKDIR /srv
WORKDIR app
COPY src/ ./
COPY --chown=app:staff --chmod=u=rw,go= *.txt notes/
COPY one.txt /lib/renamed
COPY --from=tools /out /copied
ADD more.tar /unpacked
COPY <<END /inline
$GIVEN "quoted"
END
RUN <<END
#!/bin/sh
echo script >/script
END
RUN ["/bin/sh", "-c", "cat >/exec <<X\n$A\nX"]
EXPOSE 80
USER app
CMD ["never"]`}, executable, file("src/sub/b", "b"), file("one.txt", "1"), file("two.txt", "2"), file("more.tar", string(tarOf(t.T, file("in/side", "tar\n")))))
	equal(t.T, t.of("app").run(`echo "$B|$GIVEN|${PATH%%:*}|$PWD|$(id -u)"; ./run.sh; stat -c '%n %u:%g %a %h' run.sh sub/b notes/* /usr/lib/renamed /copied/b
		cat /out/deep/* /copied/deep/* /unpacked/in/side /inline /script /exec; ls /bin/wget 2>&1 | wc -l`), `x  y-given-none||/opt/bin|/srv/app|1234
ran
run.sh 0:0 755 1
sub/b 0:0 644 1
notes/one.txt 1234:99 600 1
notes/two.txt 1234:99 600 1
/usr/lib/renamed 0:0 644 1
/copied/b 0:0 644 2
other
built
old
tar
given "quoted"
script
x  y
1`)
	equal(t.T, t.of("app:v1").exec(ramet.Command{Argv: []string{"ls", "/bin/wget"}}).ExitCode, 1)

	t.mustBuild("child", ramet.BuildOptions{Dockerfile: "FROM template:app:v1\nUSER root\nRUN echo $A >a"})
	must(t.T, t.s.DeleteTemplate(bounded(t.T), "app:v1"))
	must(t.T, errorOf(t.s.TagTemplate(bounded(t.T), "child", "app")))
	equal(t.T, t.of("app").run("cat /srv/app/a"), "x y")
	refused(t.T, errorOf(t.create(ramet.CreateOptions{Template: "app:v1"})), ramet.NotFound, "no template")
	refused(t.T, errorOf(t.s.tenant().Create(bounded(t.T), ramet.CreateOptions{Template: "app"})), ramet.NotFound, "no template")
}

func savedDockerfiles(t imageTest) {
	clean := t.from() + "ENV A=\"a b\"\nRUN echo $A >/a && echo two >>/a\nCOPY <<END /b\nthree\nEND\n"
	t.mustBuild("clean", ramet.BuildOptions{Dockerfile: clean})
	saved := "\ufeff# a comment\n" + strings.NewReplacer("FROM", "from", `ENV A="a b"`, "  env A 'a b'", "RUN", "Run", "&& ", "\\  \n# why\n&& ", "COPY", "copy").Replace(clean)
	log := t.mustBuild("saved", ramet.BuildOptions{Dockerfile: strings.ReplaceAll(saved, "\n", "\r\n")})
	equal(t.T, []any{t.of("saved").run("cat /a /b"), strings.Count(log, "cached")}, []any{"a b\ntwo\nthree", 2})
}

func stepCache(t imageTest) {
	const stamp = "RUN head -c 8 /dev/urandom | sha256sum >>/stamps; echo ran\n"
	options := ramet.BuildOptions{Dockerfile: t.from() + "COPY a /\n" + stamp + "COPY b /\n" + stamp}
	ran := func(log string) int { return strings.Count(log, "\nran\n") }
	var building sync.WaitGroup
	for _, name := range []string{"twin1", "twin2"} {
		building.Go(func() {
			if log, err := t.build(name, options, file("a", "1"), file("b", "1")); err != nil {
				t.Error(err, log)
			}
		})
	}
	building.Wait()
	stamps := t.of("twin1").run("cat stamps")
	equal(t.T, t.of("twin2").run("cat stamps"), stamps)

	touched := file("a", "1")
	touched.ModTime = time.Unix(1, 0)
	equal(t.T, ran(t.mustBuild("twin1", options, touched, file("b", "1"), file("unused", ""))), 0)
	equal(t.T, ran(t.mustBuild("twin1", options, file("a", "1"), file("b", "2"))), 1)
	equal(t.T, t.of("twin1").run("head -1 stamps"), stamps[:strings.Index(stamps, "\n")])
	options.NoCache = true
	equal(t.T, ran(t.mustBuild("twin1", options, file("a", "1"), file("b", "2"))), 2)
}

func stepsOnBase(t imageTest) {
	t.mustBuild("steps", ramet.BuildOptions{Steps: []ramet.BuildStep{
		{Env: map[string]string{"PATH": "/opt/x:$PATH", "ODD": `a "b" \c 'd'`}}, {WorkDir: "my app"}, {Copy: []string{"a b"}, To: "."},
		{Run: "curl -s https://ok.test >fetched\nprintf ' %s' $USER $LANG >>fetched\nsudo rm -r /usr/share/nodejs"},
	}}, file("a b", "copied "))
	b := t.of("steps")
	const path = "/opt/x:/usr/local/sbin:"
	equal(t.T, b.run(`cat "a b" fetched; echo " $ODD $USER $PWD"; ls /usr/share/nodejs 2>/dev/null; sudo -n id -u`), "copied ok.test at "+siteA+` user C.UTF-8 a "b" \c 'd' user /home/user/my app`+"\n0")
	b.pause()
	contains(t.T, b.run(`bash -lc 'echo $PATH'`), path)
	contains(t.T, b.python(`import os; os.environ["PATH"] + os.getcwd()`), path)
	contains(t.T, b.python(`os.getcwd()`), "/home/user/my app")
}

func startCommand(t imageTest) {
	settings := ramet.TemplateSettings{MemoryMiB: 128, Pool: 2, Start: ramet.Startup{
		Command: "wget -qO- http://ok.test >/index.html; sleep 0.2; head -c 8 /dev/urandom | sha256sum >/once; exec httpd -f -p 8000 -h /", ReadyPort: 8000, ReadyPath: "/once", ReadyCommand: "ls /once",
	}}
	before := len(machinesOf(t.s.dataDir))
	t.mustBuild("server", ramet.BuildOptions{Dockerfile: t.from(), TemplateSettings: settings})
	eventually(t.T, "the pool is full", func() bool { return len(machinesOf(t.s.dataDir)) >= before+2 })
	first, second := t.of("server"), t.of("server")
	v := first.visit(8000, nil)
	equal(t.T, []any{v.get("/", v.token()...), first.sandbox.MemoryMiB, first.process("start").Exit}, []any{"200 ok.test at " + siteA, 128, (*ramet.Exit)(nil)})
	equal(t.T, second.run("wget -qO- http://127.0.0.1:8000/once"), second.run("cat once"))
	equal(t.T, second.run("cat once") == first.run("cat once"), false)
	equal(t.T, t.box(ramet.CreateOptions{Template: "server", MemoryMiB: 200, CPUs: 3}).run("wget -qO- http://127.0.0.1:8000; nproc"), "ok.test at "+siteA+"3")

	must(t.T, errorOf(t.s.SetPool(bounded(t.T), "server", 0)))
	t.s.deleteAllBut("") // This also waits until only the base template's pool is left.
}

func failedBuilds(t imageTest) {
	from := t.from()
	t.mustBuild("kept", ramet.BuildOptions{Dockerfile: from + "ENV V=1\nRUN true"}) // The first step of a project stores the executor.
	before := t.stored()
	started := func(start ramet.Startup) ramet.BuildOptions {
		return ramet.BuildOptions{Dockerfile: from, TemplateSettings: ramet.TemplateSettings{Start: start}}
	}
	for cause, options := range map[string]ramet.BuildOptions{
		"unknown instruction: RUNN":                {Dockerfile: from + "RUNN true"},
		"its syntax is other/frontend":             {Dockerfile: "# syntax=other/frontend\n" + from + strings.Repeat("# A helper checks so long a file.\n", 300)},
		"line 2: RUN exit 3: it ended with code 3": {Dockerfile: from + "RUN exit 3"},
		`"/etc/shadow" is not in the`:              {Dockerfile: from + "COPY ../../etc/shadow /"},
		`"/host" is not in the`:                    {Dockerfile: from + "COPY host /"},
		"expands to too much":                      {Dockerfile: from + "ARG A=" + strings.Repeat("a", 60000) + "\nENV B=${A//?/$A}"},
		"step 1 must have one of":                  {Steps: []ramet.BuildStep{{Run: "true", User: "a"}}},
		"has a line break":                         {Steps: []ramet.BuildStep{{User: "a\nRUN true"}}},
		"code 7\noops":                             started(ramet.Startup{Command: "echo oops; exit 7", ReadyPort: 1}),
		"not ready after 200ms":                    started(ramet.Startup{Command: "sleep 100", ReadyPort: 1, TimeoutMS: 200}),
	} {
		_, err := t.build("kept", options, file("a", ""), link(tar.TypeSymlink, "host", "/etc/os-release"))
		refused(t.T, err, ramet.InvalidArgument, cause)
	}
	refused(t.T, errorOf(t.build("kept", ramet.BuildOptions{Dockerfile: from}, file("../a", ""))), ramet.InvalidArgument, "leads out of the archive")
	loops := []member{}
	for i := range 200 {
		loops = append(loops, link(tar.TypeSymlink, itoa(i), "."))
	}
	// A wildcard follows no links, so it matches nothing here.
	refused(t.T, errorOf(t.build("kept", ramet.BuildOptions{Dockerfile: from + "COPY */*/*/*/* missing /x/"}, loops...)), ramet.InvalidArgument, `"/missing" is not in`)
	refused(t.T, errorOf(t.build("base", ramet.BuildOptions{Dockerfile: from})), ramet.InvalidArgument, "server's own")

	// A build that nobody waits for ends.
	ctx, cancel := context.WithCancel(bounded(t.T))
	files := bytes.NewReader(tarOf(t.T, file(".env", "")))
	_, err := t.s.Build(ctx, "unfinished", ramet.BuildOptions{Dockerfile: from + "RUN echo begun; sleep 1000", Context: files, Progress: func(p ramet.Progress) {
		if p.Text == "begun\n" {
			refused(t.T, errorOf(t.s.Template(ctx, "unfinished")), ramet.NotFound, "no template")
			cancel()
		}
	}})
	equal(t.T, err, context.Canceled)
	t.awaitNoSandboxes()
	eventually(t.T, "its files are gone", func() bool { return slices.Equal(t.stored(), before) })
	equal(t.T, t.of("kept").run("echo $V"), "1")
}

func buildFromCLI(t imageTest) {
	dir := t.TempDir()
	for name, content := range map[string]string{
		"Dockerfile": t.from() + "ARG WORD\nCOPY . /app\nRUN echo $WORD", ".dockerignore": "\ufeff# not these\r\n.*\r\nlogs\r\n!logs/keep\r\n", ".env": "", "logs/drop": "", "logs/keep": "",
	} {
		must(t.T, errors.Join(os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755), os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644)))
	}
	equal(t.T, t.s.script(dir, `WORD=hello ramet template build cli --build-arg WORD 2>&1 | tail -3; ramet run --template cli 'find /app -type f | sort'
		ramet template tag cli cli:v2; ramet template rm cli; ramet template ls | grep -c ^cli`), "=> line 4: RUN echo $WORD\nhello\ncli:latest\n/app/Dockerfile\n/app/logs/keep\ncli:v2\n1")
}

func TestTheServerAppliesDockerignore(t *testing.T) {
	s := startServer(t)
	dir := t.TempDir()
	s.script(dir, `mkdir -p app/logs; cd app; touch .env main logs/drop logs/keep; printf '.*\nlogs\n!logs/keep\n' >.dockerignore; tar cf ../context.tar .`)
	files, err := os.ReadFile(dir + "/context.tar")
	must(t, err)
	build := func(source string) error {
		steps := []ramet.BuildStep{{Copy: []string{source}, To: "/app/"}}
		return errorOf(s.Build(bounded(t), "ignoring", ramet.BuildOptions{Steps: steps, Context: bytes.NewReader(files)}))
	}
	must(t, build("."))
	equal(t, s.box(ramet.CreateOptions{Template: "ignoring"}).run("find /app -type f | sort"), "/app/logs/keep\n/app/main")
	refused(t, build(".env"), ramet.InvalidArgument, "not in the build's context")
}

func TestBuildLogs(t *testing.T) {
	s := startServerProcess(t)
	ctx := bounded(t)
	running := func(line string, progress func(ramet.Progress)) ramet.BuildOptions {
		return ramet.BuildOptions{Steps: []ramet.BuildStep{{Run: line}}, Progress: progress}
	}
	builds := func(name string) []ramet.Build {
		all, err := s.Builds(ctx, name)
		must(t, err)
		return all
	}
	latest := func(name string) (state, log string) {
		var text strings.Builder
		build, err := s.BuildLog(ctx, builds(name)[0].ID, &text, false)
		must(t, err)
		return build.State, text.String()
	}
	must(t, errorOf(s.Build(ctx, "app:v1", running(`printf 'one\033[2J\0\377'`, nil))))
	refused(t, errorOf(s.Build(ctx, "app:v2", running("echo two; exit 3", nil))), ramet.InvalidArgument, "code 3")
	must(t, errorOf(s.Build(ctx, "long", running("yes é | head -c 3000000; echo last", nil))))

	// One is followed to its end, and the next is cut off by the server's death.
	var followed syncBuffer
	var following sync.WaitGroup
	mayEnd := make(chan struct{})
	gate := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
		select {
		case <-mayEnd:
		case <-request.Context().Done():
		}
	}))
	t.Cleanup(gate.Close)
	gateAddress := fmt.Sprintf("%s:%d", egress.HostName, gate.Listener.Addr().(*net.TCPAddr).Port)
	must(t, s.SetCeiling(ctx, "default", ramet.Ceiling{Open: []string{gateAddress}}))
	waiting := running("echo begun; curl -sS "+gateAddress+"; echo ended", func(p ramet.Progress) {
		if p.Text == "begun\n" {
			following.Go(func() {
				if build, err := s.BuildLog(ctx, builds("slow")[0].ID, &followed, true); err != nil || build.State != "succeeded" {
					t.Error(build, err)
				}
			})
			eventually(t, "the follower has begun", func() bool { return strings.HasSuffix(followed.String(), "\nbegun\n") })
			refused(t, errorOf(s.tenant().BuildLog(ctx, builds("slow")[0].ID, io.Discard, false)), ramet.NotFound, "no build")
			close(mayEnd)
		}
	})
	must(t, errorOf(s.Build(ctx, "slow", waiting)))
	following.Wait()
	contains(t, followed.String(), "\nbegun\nended\n")
	_, err := s.Build(ctx, "cut", running("printf %s-%s half way; sleep 1000", func(p ramet.Progress) {
		if p.Text == "half-way" {
			s.script("/", "until grep -qa half-way "+s.dataDir+"/ramet.db*; do sleep 0.1; done")
			s.kill()
		}
	}))
	equal(t, err != nil, true)
	s.startProcess()

	state, log := latest("cut")
	equal(t, []any{state, strings.HasSuffix(log, "\nhalf-way\nThe build failed: the server has stopped\n")}, []any{"failed", true})
	state, log = latest("long")
	note, kept, _ := strings.Cut(log, "\n")
	equal(t, []any{state, strings.HasSuffix(note, "bytes are left out]"), (len(kept) + 1) >> 10, utf8.ValidString(kept), strings.HasSuffix(kept, "é\nlast\n")}, []any{"succeeded", true, 512, true, true})
	equal(t, s.script("/", "ramet template logs app:v1 | sed -n '1p;$p'; echo; ramet template builds app | grep -c ' app '"), "=> FROM template:base\none\\x1b[2J\\x00\uFFFD\n2")

	// Successes do not push a failure out.
	for range 11 {
		must(t, errorOf(s.Build(ctx, "app:v1", ramet.BuildOptions{From: "template:base"})))
	}
	equal(t, len(builds("app")), 11)
	contains(t, s.script("/", "ramet template logs app --failed"), "\ntwo\nThe build failed: RUN")
	contains(t, s.script("/", "ramet template logs app --json --build "+builds("app:v2")[0].ID), `"state": "failed"`)

	key, err := s.CreateKey(ctx, ramet.KeyOptions{Scope: ramet.ScopeRead})
	must(t, err)
	seen, err := s.clientWith(key.Secret).Builds(ctx, "")
	equal(t, []any{len(seen), err}, []any{14, nil})
	refused(t, errorOf(s.clientWith(key.Secret).BuildLog(ctx, seen[0].ID, io.Discard, false)), ramet.PermissionDenied, "scope")
	refused(t, errorOf(s.tenant().BuildLog(ctx, seen[0].ID, io.Discard, false)), ramet.NotFound, "no build")
	must(t, s.DeleteTemplate(ctx, "app:v1"))
	equal(t, len(builds("app")), 0)
}
