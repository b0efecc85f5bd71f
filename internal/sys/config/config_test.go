package config

import (
	"encoding/binary"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/spf13/pflag"
	"pgregory.net/rapid"
)

// saved writes a text in each way that an editor might.
func saved(t *testing.T, text string) (paths []string) {
	crlf := strings.ReplaceAll(text, "\n", "\r\n")
	wide, _ := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune("\ufeff"+crlf)))
	for _, content := range []string{text, strings.TrimSuffix(text, "\n"), "\ufeff" + text, crlf, "\ufeff" + crlf, string(wide)} {
		paths = append(paths, written(t, content))
	}
	return paths
}

func written(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestEnvFiles(t *testing.T) {
	want := map[string]string{
		"A": "last", "SPACED": "a  b", "EMPTY": "", "NOTED": "", "COLOUR": "#fff", "PASSWORD": `$HOME#1="é\n`,
		"SINGLE": "it \\n\n#$A", "DOUBLE": "a\n\"b\" $A \\d\nc", "LONG": "one two", "export": "1",
	}
	for _, path := range saved(t, `A=first
# a comment

  export SPACED = a  b   # not continued \
EMPTY=
NOTED= # nothing
COLOUR=#fff
PASSWORD=$HOME#1="é\n
SINGLE='it \n
#$A' # after
DOUBLE="a\n\"b\" $A \d
c"
LONG=one \
two
export=1
A=last
`) {
		if got, err := ReadEnv(path); err != nil || !maps.Equal(got, want) {
			t.Errorf("got %q, %v", got, err)
		}
	}
	for content, cause := range map[string]string{
		"A=1\nsecret\n": "line 2: it is not NAME=VALUE", "\n\nA=\"secret\nB=2": "line 3: its quote is never closed",
		"A='x'secret": "after its closing quote", "A=\xe9": "UTF-8", "\ufeffA=\xe9": "UTF-8", "A=\x00": "not text",
		strings.Repeat("\n", MaxFileBytes+1): "larger than",
	} {
		if _, err := ReadEnv(written(t, content)); err == nil || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%.20q: got %v, want %q", content, err, cause)
		}
	}
}

var escape = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\r", `\r`)

func readsBack(env map[string]string) error {
	var text strings.Builder
	for name, value := range env {
		text.WriteString(name + `="` + escape.Replace(value) + "\"\n")
	}
	if got, err := parseEnv(text.String()); err != nil || !maps.Equal(got, env) {
		return fmt.Errorf("%q came back as %q, %w", env, got, err)
	}
	return nil
}

func TestAnyValueCanBeQuoted(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		if err := readsBack(rapid.MapOf(rapid.StringMatching(`[A-Z]{1,3}`), rapid.StringMatching(`["'\\#$= n\n\ré]*`)).Draw(t, "env")); err != nil {
			t.Fatal(err)
		}
	})
}

func FuzzEnv(f *testing.F) {
	f.Add([]byte("\ufeffexport A = 'b' # c\r\nD=\"e\\n\"\nF=g\\\nh"))
	f.Fuzz(func(t *testing.T, content []byte) {
		text, _ := decode(content)
		env, _ := parseEnv(text)
		if err := readsBack(env); err != nil {
			t.Fatal(err)
		}
	})
}

func settle(path string, env map[string]string, args ...string) (string, error) {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	pool, listen, wait := flags.Int("pool", 32, ""), flags.String("listen", "default", ""), flags.Duration("queue-timeout", time.Second, "")
	deny, json := flags.StringSlice("egress-deny", nil, ""), flags.Bool("json", false, "")
	err := flags.Parse(args)
	if err == nil {
		err = Apply(flags, func(name string) string { return env[name] }, path)
	}
	return fmt.Sprintln(*pool, *listen, *wait, *deny, *json), err
}

func TestFlagsAreOverVariablesAndThoseOverTheFile(t *testing.T) {
	env := map[string]string{"RAMET_POOL": "2", "RAMET_EGRESS_DENY": "c, d"}
	for _, path := range saved(t, "# ours\npool = 1\nqueue_timeout = '1m'\negress-deny = [\n  \"a\",\n  \"b\",\n]\njson = true\n") {
		for want, got := range map[string]func() (string, error){
			"1 default 1m0s [a b] true\n": func() (string, error) { return settle(path, nil) },
			"2 default 1m0s [c d] true\n": func() (string, error) { return settle(path, env) },
			"0 default 1m0s [e] false\n":  func() (string, error) { return settle(path, env, "--pool=0", "--egress-deny=e", "--json=false") },
		} {
			if got, err := got(); got != want || err != nil {
				t.Errorf("got %q, %v, want %q", got, err, want)
			}
		}
	}
	for content, cause := range map[string]string{
		"pol = 1": `no setting "pol"`, "[server]\npool = 1": `no setting "server"`, "pool = 'many'": `pool: "many" is not a valid int`,
		"pool = [1]": "not a list", "queue-timeout = 30": "not a valid duration", "\nlisten = :80": "line 2", "pool.size = 1": "it takes text",
		"egress-deny = 'a'\negress_deny = 'b'": "the same setting",
	} {
		if _, err := settle(written(t, content), nil); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%q: got %v, want %q", content, err, cause)
		}
	}
	if _, err := settle("", map[string]string{"RAMET_POOL": "x"}); err == nil || !strings.Contains(err.Error(), "RAMET_POOL") {
		t.Errorf("got %v", err)
	}
}
