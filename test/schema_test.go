package test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// startConfinedServer runs one that may be sent anything: it reaches only loopback, and writes only to its data and to home.
func startConfinedServer(t *testing.T, home string, flags ...string) *testServer {
	t.Helper()
	devices, err := net.Interfaces()
	must(t, err)
	for _, device := range devices {
		if device.Flags&(net.FlagUp|net.FlagLoopback) == net.FlagUp {
			t.Fatalf("%s is a way out", device.Name)
		}
	}
	s := newTestServer(t)
	// This first start links the base image. A confined server would have to copy it, from another mount.
	s.startProcess()
	s.stopNow()
	t.Setenv("CONFINED_PROGRAM", binary)
	t.Setenv("CONFINED_DATA", s.dataDir)
	t.Setenv("CONFINED_HOME", home)
	s.startBinary(testdata+"/schemathesis/confined.sh", append(flags, "--dns", "127.0.0.1", "--egress-allow", "ok.test")...)
	if err := os.Mkdir(fmt.Sprintf("/proc/%d/root%s/outside", s.process.Process.Pid, t.TempDir()), 0o700); !errors.Is(err, syscall.EROFS) {
		t.Fatalf("the server can write outside its folders: %v", err)
	}
	return s
}

func TestSchemathesis(t *testing.T) {
	onlyOnGVisor(t, "way to add CPUs or memory")
	home, work := t.TempDir(), t.TempDir()
	must(t, tarball.WriteToFile(home+"/image.tar", name.MustParseReference("small"), imageOf(t, v1.Config{}, busybox(t))))
	must(t, os.Mkdir(home+"/archive", 0o700))
	s := startConfinedServer(t, home, "--archive", home+"/archive")

	extent := "--phases fuzzing --max-examples 4"
	if soaking {
		extent = "--max-examples 50"
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*patience*time.Duration(scaled(1, 10)))
	defer cancel()
	run := s.shellWithin(ctx, work, fmt.Sprintf(`exec "$TOOLS/schemathesis/bin/schemathesis" --config-file "$PYTHONPATH/schemathesis.toml" \
		run "$RAMET_URL/api/v1/openapi.json" --url "$RAMET_URL" --no-color --warnings off --seed %d %s`, seed(), extent))
	run.Env = append(run.Env, "TOOLS="+tools, "PYTHONPATH="+testdata+"/schemathesis", "PYTHONDONTWRITEBYTECODE=1",
		"IMAGE=docker-archive:"+home+"/image.tar", "SUCCEEDED="+work+"/succeeded.json")
	output, err := run.CombinedOutput()
	t.Logf("%s", output)
	must(t, err)

	var succeeded []string
	must(t, json.Unmarshal(readFile(t, filepath.Join(work, "succeeded.json")), &succeeded))
	for _, path := range s.httpJSON(200, "GET", "/openapi.json", "")["paths"].(map[string]any) {
		for _, operation := range path.(map[string]any) {
			if id := operation.(map[string]any)["operationId"].(string); !slices.Contains(succeeded, id) && !strings.Contains(id, "Node") { // Those need a fleet.
				t.Errorf("%s never succeeded; see testdata/schemathesis/accepted.py", id)
			}
		}
	}
	for line := range strings.Lines(s.log.String()) {
		if strings.Contains(line, "panic") || (strings.Contains(line, " ERROR ") && !strings.Contains(line, "a backup was not finished")) { // The hooks hang up on those.
			t.Errorf("the server has logged: %s", line)
		}
	}
}
