package sshconfig

import (
	"maps"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

var options = []string{"ProxyCommand ramet ssh-proxy -- %n", "User user"}

func settingsIn(t *testing.T, text, host string) (found settings) {
	if _, err := exec.LookPath("ssh"); err != nil {
		t.Fatal(err)
	}
	err := withFile(text, func(file string) (err error) {
		found, err = evaluate(t.Context(), file, host)
		return err
	})
	if err != nil {
		t.Fatal(err, text)
	}
	return found
}

const generous = `ForwardAgent yes
ForwardX11 yes
GSSAPIDelegateCredentials yes
Tunnel yes
PermitLocalCommand yes
RemoteForward 2222 localhost:22
DynamicForward 1080
SendEnv LANG AWS_* TOKEN
SetEnv KEY=secret
ProxyJump bastion
User me
`

func TestNothingGeneralReachesASandbox(t *testing.T) {
	for _, text := range []string{
		generous,
		"Host *\n" + generous,
		"# mine\nHost github.com\n  User git\nMatch all\n" + strings.TrimSpace(generous),
		strings.ReplaceAll("host=* !bastion\n"+generous, "\n", "\r\n"),
		"Host *\n" + generous + "\nHost *.ramet\n  ProxyCommand old ssh-proxy -- %n\n  ForwardAgent no\nForwardAgent yes\n",
	} {
		merged, err := WithEntry(t.Context(), text, options)
		if err != nil {
			t.Fatal(err)
		}
		got := settingsIn(t, merged, "work.ramet")
		for keyword, want := range map[string]string{
			"forwardagent": "no", "forwardx11": "no", "gssapidelegatecredentials": "no", "tunnel": "false", "permitlocalcommand": "no", "remoteforward": "",
			"dynamicforward": "", "sendenv": "LANG", "setenv": "RAMET_SSH=1", "proxyjump": "", "user": "user", "proxycommand": "ramet ssh-proxy -- %n",
		} {
			if strings.Join(got[keyword], " ") != want {
				t.Errorf("%s is %q in:\n%s", keyword, got[keyword], merged)
			}
		}
		if !maps.EqualFunc(settingsIn(t, text, "github.com"), settingsIn(t, merged, "github.com"), slices.Equal) {
			t.Errorf("another host has changed in:\n%s", merged)
		}
		if again, err := WithEntry(t.Context(), merged, options); again != merged || err != nil {
			t.Errorf("%v; a second run makes:\n%s\nof:\n%s", err, again, merged)
		}
	}
}

func TestWhatIsAskedForASandboxStays(t *testing.T) {
	const text = "Host *\n  ForwardAgent yes\nHost mine.ramet\n  ForwardAgent yes\nHost *.ramet\n  ProxyCommand old ssh-proxy -- %n\n  User root\n"
	merged, err := WithEntry(t.Context(), text, options)
	mine, other := settingsIn(t, merged, "mine.ramet"), settingsIn(t, merged, "other.ramet")
	if got := slices.Concat(mine["forwardagent"], other["forwardagent"], other["user"]); err != nil || !slices.Equal(got, []string{"yes", "no", "root"}) {
		t.Errorf("%v, %q in:\n%s", err, got, merged)
	}
}

func TestCheckNamesEachLeak(t *testing.T) {
	for _, line := range strings.Split(generous, "\n")[:9] {
		keyword, _, _ := strings.Cut(line, " ")
		err := withFile("Host *\n"+line+"\n"+entry(options, nil), func(file string) error { return Check(t.Context(), file, "work") })
		if err == nil || !strings.Contains(err.Error(), "has "+keyword+" for all hosts") {
			t.Errorf("%s: %v", line, err)
		}
	}
}

func TestFileOf(t *testing.T) {
	for args, want := range map[string]string{
		"-F a host": "a", "-qFa host": "a", "host -tF a ls": "a", "-l -F host": "", "-oFoo=F host": "", "host ls -F a": "", "-- host -F a": "", "host -F": "",
	} {
		if got := FileOf(strings.Fields(args)); got != want {
			t.Errorf("%s: %q", args, got)
		}
	}
}

// checkKeepsLines holds for any text without an entry of ours.
func checkKeepsLines(t interface{ Fatalf(string, ...any) }, text string) {
	merged := merge(text, options, nil)
	for line := range strings.Lines(text) {
		if !strings.Contains(merged, strings.TrimSpace(line)) {
			t.Fatalf("%q is lost in %q", line, merged)
		}
	}
}

func TestNoLineIsLost(t *testing.T) {
	line := rapid.SampledFrom([]string{"", "# a", "  # b", "Host *", "Host a.ramet", "Host *.ramet", "Host", "Match all", "User user", " ForwardAgent no", "=", `"`})
	rapid.Check(t, func(t *rapid.T) { checkKeepsLines(t, strings.Join(rapid.SliceOf(line).Draw(t, "lines"), "\n")) })
}

func FuzzMerge(f *testing.F) {
	f.Add("User me\n# a\nHost a.ramet !b\n  Port=1\nMatch all")
	f.Fuzz(func(t *testing.T, text string) {
		FileOf(strings.Split(text, " "))
		if !isOurProxy(text) && !strings.Contains(text, marker) {
			checkKeepsLines(t, text)
		}
	})
}
