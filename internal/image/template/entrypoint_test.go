package template

import (
	"encoding/json"
	"strings"
	"testing"

	"ramet/internal/image/imageconfig"
	"ramet/internal/sandbox"
)

func TestAnEntrypointIsCombinedAsInDocker(t *testing.T) {
	for _, test := range []struct {
		config string
		given  sandbox.Startup
		want   string
	}{
		{config: `{"Cmd": ["serve", "it's"]}`, want: `{"command":"exec serve 'it'\\''s'","argv":["serve","it's"]}`},
		{config: `{"Entrypoint": ["init"], "Healthcheck": {"Test": ["NONE"]}}`, want: `{"command":"exec init","argv":["init"]}`},
		{config: `{"Entrypoint": ["init", "--"], "Cmd": ["serve"]}`, want: `"argv":["init","--","serve"]`},
		{config: `{"Entrypoint": [""], "Cmd": ["serve"]}`, want: `"argv":["serve"]`},
		{config: `{"Entrypoint": ["init"], "Cmd": ["serve"]}`, given: sandbox.Startup{Command: "a b"}, want: `"argv":["init","/bin/sh","-c","a b"]`},
		{
			config: `{"Cmd": ["a"], "Healthcheck": {"Test": ["CMD", "check", "-q"]}}`,
			want:   `"ready_command":"exec check -q","timeout_ms":90000,"argv":["a"],"ready_argv":["check","-q"],"probe_timeout_ms":30000}`,
		},
		{
			config: `{"Cmd": ["a"], "Shell": ["bash", "-ec"], "Healthcheck": {"Test": ["CMD-SHELL", "b c"], "Timeout": 2000000000, "Interval": 1000000000, "StartPeriod": 120000000000, "Retries": 5}}`,
			want:   `"timeout_ms":125000,"argv":["a"],"ready_argv":["bash","-ec","b c"],"probe_timeout_ms":2000}`,
		},
		{config: `{"Cmd": ["a"], "Healthcheck": {"Test": ["CMD", "b"], "Interval": 9000000000000000000, "Retries": 9000000000000}}`, want: `"timeout_ms":600000`},
		{config: `{"Cmd": ["a"], "Healthcheck": {"Test": ["CMD", "b"]}}`, given: sandbox.Startup{TimeoutMS: 5}, want: `"timeout_ms":5,`},
		{config: `{"Cmd": ["a"], "Healthcheck": {"Test": ["CMD", "b"]}}`, given: sandbox.Startup{ReadyCommand: "c"}, want: `"ready_command":"c","argv":["a"]}`},
		{config: `{"Healthcheck": {"Test": ["CMD", "b"]}}`, want: "option: the image has no ENTRYPOINT or CMD"},
		{config: `{"Cmd": ["a"], "Healthcheck": {"Test": ["CMD"]}}`, want: "option: the image's HEALTHCHECK"},
	} {
		var config imageconfig.Spec
		if err := json.Unmarshal([]byte(test.config), &config); err != nil {
			t.Fatal(err)
		}
		test.given.UseEntrypoint = true
		startup, err := withEntrypoint(test.given, config, "option")
		got, _ := json.Marshal(startup)
		if err != nil {
			got = []byte(err.Error())
		}
		if !strings.Contains(string(got), test.want) {
			t.Errorf("%s gives %s, want %s", test.config, got, test.want)
		}
		var stored sandbox.Startup
		if err == nil && (json.Unmarshal(got, &stored) != nil || stored != startup) {
			t.Errorf("%s is read back as %+v", got, stored)
		}
	}
}
