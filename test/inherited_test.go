package test

import (
	"bytes"
	"encoding/json"
	"testing"

	ramet "ramet/sdk/go"
)

// reach says which of two sites a sandbox can connect to.
func (b *box) reach() string {
	b.t.Helper()
	return b.probe("tcp:ok.test:80", "tcp:other.test:80")
}

func rulesOfSnapshots(t *testing.T, _ *internet, b *box) {
	s := b.server
	from := func(snapshot string, network ramet.Network) *box {
		return s.box(ramet.CreateOptions{Snapshot: snapshot, Network: network})
	}
	b.setNetwork(ramet.Network{Disabled: true, Public: true, Link: "app"})
	sealed := b.snapshot("")
	equal(t, sealed.Network, ramet.Network{Disabled: true})
	equal(t, from(sealed.ID, ramet.Network{Wake: true}).reach(), "unknown unknown")
	equal(t, from(sealed.ID, only("*")).reach(), "open open")
	for options, want := range map[string]string{`"allow_internet_access": true`: "unknown unknown", `"network": {"allowOut": ["0.0.0.0/0"]}`: "open open"} {
		var made struct{ SandboxID string }
		answer := s.script("/", `curl -fsS -H "X-API-Key: $RAMET_API_KEY" $RAMET_URL/sandboxes -d '{"templateID": "`+sealed.ID+`", `+options+`}'`)
		must(t, json.Unmarshal([]byte(answer), &made))
		equal(t, (&box{t: t, server: s, sandbox: s.Sandbox(made.SandboxID)}).reach(), want)
	}

	listed := ramet.Network{Egress: ramet.Egress{Allow: []string{"ok.test"}, MaxConnections: 9}}
	b.setNetwork(listed)
	imported, err := s.ImportSnapshot(bounded(t), "", bytes.NewReader(s.export(b.snapshot("").ID)))
	must(t, err)
	heir := from(imported.ID, ramet.Network{})
	equal(t, []any{heir.reach(), heir.sandbox.Network}, []any{"open unknown", listed})

	// Another sandbox's state brings its rules along, and a sandbox's own does not.
	for _, rolledBack := range []*box{b, heir} {
		rolledBack.setNetwork(ramet.Network{})
		must(t, errorOf(rolledBack.sandbox.RollBack(bounded(t), sealed.ID)))
	}
	equal(t, []string{b.reach(), heir.reach()}, []string{"open open", "unknown unknown"})
}

func rulesOfStepsAndForks(t *testing.T, _ *internet, outsider *box) {
	b := outsider.server.box(ramet.CreateOptions{History: &ramet.History{}, Network: only("ok.test")})
	forkOfFirstStep := func() *box {
		children, err := b.sandbox.Fork(bounded(t), ramet.ForkOptions{Step: new(0)})
		must(t, err)
		return &box{t: t, server: b.server, sandbox: children[0]}
	}
	b.setNetwork(only("other.test"))
	equal(t, forkOfFirstStep().reach(), "unknown unknown")
	b.setNetwork(ramet.Network{})
	child := forkOfFirstStep()
	equal(t, child.reach(), "open unknown")
	must(t, errorOf(b.sandbox.Rewind(bounded(t), 0)))
	equal(t, b.reach(), "open open")
	must(t, errorOf(child.sandbox.Promote(bounded(t), ramet.PromoteOptions{})))
	equal(t, b.reach(), "open unknown")
}

func rulesOfTemplates(t *testing.T, _ *internet, outsider *box) {
	s := outsider.server
	const fetch = "curl -s ok.test >/tmp/got; curl -s other.test >>/tmp/got; touch /tmp/done"
	start := ramet.TemplateSettings{Start: ramet.Startup{Command: fetch, ReadyCommand: "ls /tmp/done"}}
	built, err := s.Build(bounded(t), "listed", ramet.BuildOptions{From: "template:base", Network: only("ok.test"), TemplateSettings: start})
	must(t, err)
	equal(t, built.Network, only("ok.test"))
	b := s.box(ramet.CreateOptions{Template: "listed"})
	equal(t, []string{b.run("cat /tmp/got"), b.reach()}, []string{"ok.test at " + siteA, "open unknown"})
	equal(t, s.box(ramet.CreateOptions{Template: "listed", Network: only("other.test")}).reach(), "unknown open")

	// A step that is cached under wider rules is not taken for one under the inherited rules.
	derived := ramet.BuildOptions{From: "template:listed", Steps: []ramet.BuildStep{{Run: "curl -s other.test"}}, Network: only("*")}
	must(t, errorOf(s.Build(bounded(t), "derived", derived)))
	derived.Network = ramet.Network{}
	refused(t, errorOf(s.Build(bounded(t), "derived", derived)), ramet.InvalidArgument, "code 6")
}
