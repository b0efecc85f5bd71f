package cli

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	ramet "ramet/sdk/go"
)

func TestABuildFindsItsDockerfileOrItsComposeFiles(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, file := range []string{"both/Dockerfile", "both/compose.yaml", "both/ci/test.yml", "stack/docker-compose.yml"} {
		if err := os.MkdirAll(filepath.Dir(file), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(file, nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	files := func(names ...string) *ramet.Compose { return &ramet.Compose{Files: names} }
	for _, each := range []struct {
		given buildSources
		want  buildPlan
	}{
		{buildSources{}, buildPlan{dockerfile: "Dockerfile", contextDir: "."}},
		{buildSources{dir: "both"}, buildPlan{dockerfile: "both/Dockerfile", contextDir: "both"}},
		{buildSources{dir: "stack"}, buildPlan{compose: files(), contextDir: "stack"}},
		{buildSources{dir: "stack", from: "alpine"}, buildPlan{}},
		{buildSources{file: "both/compose.yaml"}, buildPlan{compose: files("compose.yaml"), contextDir: "both"}},
		{
			buildSources{dir: "both", composeFiles: []string{"compose.yaml", "both/ci/test.yml"}},
			buildPlan{compose: files("compose.yaml", "ci/test.yml"), contextDir: "both"},
		},
		{
			buildSources{dir: "stack", file: "both/Dockerfile", composeFiles: []string{"docker-compose.yml"}},
			buildPlan{dockerfile: "both/Dockerfile", compose: files("docker-compose.yml"), contextDir: "stack"},
		},
	} {
		got, err := each.given.plan()
		if err != nil || !reflect.DeepEqual(got, each.want) {
			t.Errorf("%+v gives %+v with %+v: %v", each.given, got, got.compose, err)
		}
	}
	for _, outside := range []string{"both/compose.yaml", "../both/compose.yaml", "missing.yaml"} {
		_, err := buildSources{dir: "stack", composeFiles: []string{outside}}.plan()
		if err == nil || !strings.Contains(err.Error(), "is not a file in the build's directory") {
			t.Errorf("%s: %v", outside, err)
		}
	}
}
