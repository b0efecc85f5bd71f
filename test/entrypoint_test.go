package test

import (
	"strings"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	ramet "ramet/sdk/go"
)

func imageEntrypoints(t imageTest) {
	config := v1.Config{
		Entrypoint:  []string{"sh", "-c", `sleep 0.1; echo "$0 $GIVEN $(id -u) $PWD $(wget -qO- http://ok.test)" >said; exec sleep 999`},
		Cmd:         []string{"a 'b'"},
		Healthcheck: &v1.HealthConfig{Test: []string{"CMD-SHELL", `[ -s said ] && [ "$GIVEN" ]`}, Timeout: time.Minute},
		User:        "app",
		WorkingDir:  "/tmp",
	}
	reference := t.registry.push("server", imageOf(t.T, config, t.base))
	b := t.box(ramet.CreateOptions{Image: reference, UseEntrypoint: true, Env: map[string]string{"GIVEN": "mine"}, History: &ramet.History{}})
	const want = "a 'b' mine 1234 /tmp ok.test at " + siteA
	equal(t.T, b.run("cat said; rm said"), want)
	must(t.T, errorOf(b.sandbox.Rewind(bounded(t.T), 0)))
	equal(t.T, b.run("cat said"), want)
	// The entrypoint is under the sandbox's own network rules.
	equal(t.T, t.s.script("/", "ramet run --image "+reference+" --use-entrypoint --no-network -e GIVEN=run cat said 2>/dev/null"), "a 'b' run 1234 /tmp")

	// A template inherits the entrypoint and the probe, and here has its own CMD.
	dockerfile := "FROM " + reference + "\nENV GIVEN=built\nCMD [\"own\"]"
	built, err := t.s.Build(bounded(t.T), "server", ramet.BuildOptions{Dockerfile: dockerfile, TemplateSettings: ramet.TemplateSettings{Start: ramet.Startup{UseEntrypoint: true, Copies: true}}})
	must(t.T, err)
	equal(t.T, built.Start.ReadyCommand, `exec /bin/sh -c '[ -s said ] && [ "$GIVEN" ]'`)
	equal(t.T, t.box(ramet.CreateOptions{Template: "server"}).run(`echo "$(cat said)$LANG$USER"`), "own built 1234 /tmp ok.test at "+siteA)

	failing := v1.Config{Cmd: []string{"sh", "-c", "echo boom; exit 3"}, Healthcheck: &v1.HealthConfig{Test: []string{"CMD", "ls", "/never"}}}
	options := ramet.CreateOptions{Image: t.registry.push("failing", imageOf(t.T, failing, t.base)), UseEntrypoint: true, Name: "failing"}
	refused(t.T, errorOf(t.create(options)), ramet.InvalidArgument, "code 3\nboom")
	refused(t.T, errorOf(t.s.Sandbox("failing").Run(bounded(t.T), "true")), ramet.NotFound, "failing")
	refused(t.T, errorOf(t.create(ramet.CreateOptions{Image: t.push("idle"), UseEntrypoint: true})), ramet.InvalidArgument, "no ENTRYPOINT or CMD")
	refused(t.T, errorOf(t.create(ramet.CreateOptions{UseEntrypoint: true})), ramet.InvalidArgument, "goes only with image")
}

func imageEnvironment(t imageTest) {
	b := t.box(ramet.CreateOptions{Image: t.registry.push("plain", imageOf(t.T, v1.Config{Env: []string{"A=1"}}, t.base))})
	// The gateway's certificate brings variables of its own.
	var names []string
	for line := range strings.Lines(b.exec(ramet.Command{Argv: []string{"busybox", "env"}}).Stdout) {
		if name, value, _ := strings.Cut(line, "="); !strings.HasPrefix(value, "/etc/ssl/") {
			names = append(names, name)
		}
	}
	want := []string{"A", "HOME", "HOSTNAME", "PATH"}
	if onMicroVM {
		want = append(want, "LD_PRELOAD") // It loads the hook that reseeds Python and Node.
	}
	equal(t.T, names, want)
	b.run(`[ "$HOSTNAME" = "$(busybox hostname)" ]`)
	terminal := &ramet.TerminalSize{Columns: 80, Rows: 24}
	equal(t.T, b.exec(ramet.Command{Line: "echo $SHELL $LANG$USER", PTY: terminal}).Stdout, "/bin/sh\r\n")

	// The image has no certificates. This is what Debian's package does, and then what Red Hat's does.
	authority := strings.TrimSpace(string(readFile(t.T, t.registry.w.authority.file)))
	const debian = `{ echo public; cat /usr/local/share/ca-certificates/*.crt; } >new; busybox mv new /etc/ssl/certs/ca-certificates.crt; cat $SSL_CERT_FILE`
	equal(t.T, b.run(debian), "public\n"+authority)
	public := strings.Repeat("public\n", 1000)
	b.run("mkdir -p /etc/pki/tls/certs; busybox yes public | head -n 1000 >/etc/pki/tls/certs/ca-bundle.crt")
	equal(t.T, b.run("cat $SSL_CERT_FILE"), public+authority)
	b.run("echo upgraded >$SSL_CERT_FILE; rm /etc/ssl/certs/ca-certificates.crt")
	equal(t.T, b.run("cat $SSL_CERT_FILE"), "upgraded\n"+authority)
}
