package docker

import (
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"ramet/internal/guest"
)

func TestLoginsAreWrittenAsDockerReadsThem(t *testing.T) {
	got := string(Config(map[string]Login{
		"index.docker.io": {Username: "a", Password: "b"},
		"ghcr.io":         {Username: "c", Password: `"`},
		"a.azurecr.io":    {IdentityToken: "d"},
	}))
	want := `{"auths":{"a.azurecr.io":{"identitytoken":"d"},"ghcr.io":{"auth":"Yzoi"},"https://index.docker.io/v1/":{"auth":"YTpi"}}}`
	if got != want {
		t.Error(got)
	}
}

func TestOnlyTheHostIsAnInsecureRegistry(t *testing.T) {
	want := "--insecure-registry " + netip.AddrFrom4(guest.GatewayAddress).String() + "/32"
	if !strings.Contains(script, want) {
		t.Error("the script lacks", want)
	}
}

// fakeClient stands in for docker. Each inspect prints the next of the files 1, 2 and so on.
const fakeClient = `docker() {
  case $* in
  *' ps '*) echo some-id ;;
  inspect*) echo >>calls; cat "$(wc -l <calls)" ;;
  esac
}
sleep() { :; }
`

func TestAStackIsUpOnceEachContainerIsReady(t *testing.T) {
	for name, each := range map[string]struct {
		states []string
		want   string
	}{
		"ready at once":      {states: []string{"web running 0 healthy\nidle running 0 \nmigrate exited 0 unhealthy"}},
		"ready later":        {states: []string{"db running 0 starting\nweb running 0", "db running 0 healthy\nweb restarting 1", "web running 0"}},
		"a container ends":   {[]string{"web running 0 starting", "web exited 3 unhealthy"}, "the container web has ended with code 3\n"},
		"a check that fails": {[]string{"db running 0 starting\nweb running 0 unhealthy"}, "the container web is unhealthy\n"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			for i, states := range each.states {
				if err := os.WriteFile(filepath.Join(dir, string(rune('1'+i))), []byte(states+"\n"), 0o600); err != nil {
					t.Fatal(err)
				}
			}
			command := exec.Command("bash", "-c", fakeClient+script, "ramet-docker", "up")
			command.Dir = dir

			output, err := command.CombinedOutput()

			if string(output) != each.want || (err == nil) != (each.want == "") {
				t.Errorf("%v: %s", err, output)
			}
			calls, _ := os.ReadFile(filepath.Join(dir, "calls"))
			if len(calls) != len(each.states) {
				t.Errorf("it looked %d times", len(calls))
			}
		})
	}
}
