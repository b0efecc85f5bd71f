package imageconfig

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"ramet/internal/guest"
	"ramet/internal/sys/errdefs"
)

type record struct {
	Config Config `json:"config,omitzero"`
}

func TestAConfigurationIsStoredWhole(t *testing.T) {
	const stored = `{"config":{"User":"app","ExposedPorts":{"80/tcp":{}},"Env":["Z=1","A=2"],"Entrypoint":["init"],"Cmd":["serve"],` +
		`"Volumes":{"/data":{}},"WorkingDir":"/app","Labels":{"a":"b"},"StopSignal":"SIGQUIT",` +
		`"Healthcheck":{"Test":["CMD","true"],"StartInterval":5},"OnBuild":["RUN make"],"Shell":["bash","-c"]}}`
	for _, want := range []string{stored, `{"config":{}}`, `{}`} {
		var r record
		if err := json.Unmarshal([]byte(want), &r); err != nil {
			t.Fatal(err)
		}
		got, _ := json.Marshal(r)
		if string(got) != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestAnUnknownConfigurationComesFromTheDefaults(t *testing.T) {
	spec := Config{}.SpecOr(guest.Defaults{User: "app", Dir: "/app", Env: map[string]string{"Z": "1", "A": "2"}})
	if spec.User != "app" || spec.WorkingDir != "/app" || !slices.Equal(spec.Env, []string{"A=2", "Z=1"}) {
		t.Errorf("got %+v", spec)
	}
}

func TestAConfigurationIsBounded(t *testing.T) {
	var spec Spec
	spec.Labels = map[string]string{"a": strings.Repeat("x", MaxBytes)}
	if _, err := New(spec); !errdefs.Is(err, errdefs.TooLarge) {
		t.Errorf("got %v", err)
	}
}
