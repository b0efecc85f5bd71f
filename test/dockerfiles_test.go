//go:build dockerfiles

package test

import (
	"archive/tar"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	gocmp "github.com/google/go-cmp/cmp"
	v1 "github.com/google/go-containerregistry/pkg/v1"

	ramet "ramet/sdk/go"
)

const (
	dockerfileCases = "testdata/dockerfiles/cases"
	buildKitTools   = "../.build/tools/buildkit"
)

// dockerfileCase is one Dockerfile. Its comments of the form "# NAME: VALUE" say how to build it.
type dockerfileCase struct {
	name, file string
	// These have NAME=VALUE, from the comments arg, secret and context.
	arguments, secrets, contexts []string
	target                       string
	// failure is set if the build must fail. It is a part of Ramet's error.
	failure string
}

var caseComment = regexp.MustCompile(`(?m)^# (arg|secret|context|target|fails): (.*)$`)

func readDockerfileCase(t *testing.T, file string) dockerfileCase {
	absolute, err := filepath.Abs(file)
	must(t, err)
	c := dockerfileCase{name: strings.TrimSuffix(filepath.Base(file), ".Dockerfile"), file: absolute}
	for _, comment := range caseComment.FindAllStringSubmatch(string(readFile(t, file)), -1) {
		switch value := comment[2]; comment[1] {
		case "arg":
			c.arguments = append(c.arguments, value)
		case "secret":
			c.secrets = append(c.secrets, value)
		case "context":
			c.contexts = append(c.contexts, value)
		case "target":
			c.target = value
		case "fails":
			c.failure = value
		}
	}
	return c
}

// secretsInEnvironment returns the value of a flag for each secret, and the variables that those values name.
func (c dockerfileCase) secretsInEnvironment() (flagValues []string, env map[string]string) {
	env = make(map[string]string)
	for i, secret := range c.secrets {
		id, value, _ := strings.Cut(secret, "=")
		variable := "SECRET_" + itoa(i)
		env[variable] = value
		flagValues = append(flagValues, "id="+id+",env="+variable)
	}
	return flagValues, env
}

// TestDockerfiles builds each case with Ramet and with BuildKit, and compares the files and the configuration.
func TestDockerfiles(t *testing.T) {
	s := startDockerServer(t)
	s.internet.serveSources()
	setxattr := filepath.Join(t.TempDir(), "setxattr")
	must(t, exec.Command("gcc", "-O1", "-s", "-static", "-o", setxattr, "testdata/dockerfiles/setxattr.c").Run())
	pushDockerfileBases(t, s.registry, setxattr)
	contextDir := t.TempDir()
	runScript(t, contextDir, "testdata/dockerfiles/context.sh", setxattr)
	reference := startBuildKit(s, contextDir)

	for _, file := range glob(dockerfileCases + "/*.Dockerfile") {
		c := readDockerfileCase(t, file)
		t.Run(c.name, func(t *testing.T) {
			want, wantedLog := reference.build(t, c)
			if (want == nil) != (c.failure != "") {
				t.Fatalf("BuildKit does not do what the case expects:\n%s", wantedLog)
			}
			got, log := buildWithRamet(t, s.testServer, c, contextDir)
			if (got == nil) != (want == nil) {
				t.Fatalf("Ramet:\n%s\nBuildKit:\n%s", log, wantedLog)
			}
			if c.failure != "" {
				_, message, _ := strings.Cut(log, "ramet: ")
				contains(t, message, c.failure)
				return
			}
			if diff := gocmp.Diff(want.config, got.config); diff != "" {
				t.Errorf("the configuration differs (-BuildKit +Ramet):\n%s", diff)
			}
			if diff := diffFiles(want.files, got.files); diff != "" {
				t.Errorf("the files differ (-BuildKit +Ramet):\n%s", diff)
			}
		})
	}
}

func pushDockerfileBases(t *testing.T, registry *testRegistry, setxattr string) {
	program := func(name, source string) member {
		m := file(name, string(readFile(t, source)))
		m.Mode = 0o755
		return m
	}
	home := dir("srv")
	home.Uid = 1234
	marked := file("etc/marked", "")
	marked.PAXRecords = map[string]string{"SCHILY.xattr.user.from-base": "yes"}
	// BuildKit sets variables for its tracing, and Ramet sets others because the tests' server has a CA of its own.
	variables := file("bin/variables", "#!/bin/sh\nenv | grep -Ev '^OTEL_|^TRACEPARENT=|=/etc/ssl/' | sort\n")
	variables.Mode = 0o755
	members := []member{
		dir("bin"), dir("etc"), dir("root"), home, marked, variables,
		{Name: "tmp/", Typeflag: tar.TypeDir, Mode: 0o1777},
		program("bin/busybox", "/bin/busybox"),
		program("bin/setxattr", setxattr),
		file("etc/passwd", "root:x:0:0::/root:/bin/sh\napp:x:1234:99::/srv:/bin/sh\n"),
		file("etc/group", "root:x:0:\nstaff:x:99:\nextra:x:100:app\n"),
	}
	applets, err := exec.Command("/bin/busybox", "--list").Output()
	must(t, err)
	for applet := range strings.FieldsSeq(string(applets)) {
		if applet != "busybox" {
			members = append(members, link(tar.TypeSymlink, "bin/"+applet, "busybox"))
		}
	}
	files := layerOf(t, tarOf(t, members...))

	registry.push("base", imageOf(t, v1.Config{}, files))
	registry.push("onbuild", imageOf(t, v1.Config{OnBuild: []string{"COPY one.txt /", "RUN cat /one.txt >/triggered", "ENV TRIGGERED=yes"}}, files))
	registry.push("configured", imageOf(t, v1.Config{
		Env:          []string{"PATH=/bin", "FROM_BASE=yes"},
		User:         "app",
		WorkingDir:   "/srv",
		Shell:        []string{"/bin/ash", "-c"},
		Entrypoint:   []string{"echo"},
		Cmd:          []string{"inherited"},
		Labels:       map[string]string{"from": "base"},
		ExposedPorts: map[string]struct{}{"80/tcp": {}},
		Volumes:      map[string]struct{}{"/data": {}},
		StopSignal:   "SIGINT",
		Healthcheck:  &v1.HealthConfig{Test: []string{"CMD", "true"}, Interval: time.Second},
	}, files))
}

// buildWithRamet uses the CLI, so that the packing of the context is compared too. It returns no image if the build fails.
func buildWithRamet(t *testing.T, s *testServer, c dockerfileCase, contextDir string) (_ *builtImage, log string) {
	secrets, env := c.secretsInEnvironment()
	arguments := []string{"template", "build", c.name, contextDir, "--file", c.file, "--target", c.target}
	arguments = appendFlags(arguments, "--build-arg=", c.arguments)
	arguments = appendFlags(arguments, "--build-context=", c.contexts)
	arguments = appendFlags(arguments, "--secret=", secrets)
	command := s.shell(contextDir, `ramet "$@"`)
	command.Args = append(append(command.Args, "ramet"), arguments...)
	for name, value := range env {
		command.Env = append(command.Env, name+"="+value)
	}
	output, err := command.CombinedOutput()
	if err != nil {
		return nil, string(output)
	}
	exported, err := s.ExportImage(bounded(t), "template:"+c.name, ramet.ExportImageOptions{})
	must(t, err)
	defer exported.Close()
	config, layers := readImageArchive(t, exported)
	equal(t, len(layers), 1)
	return &builtImage{config: config, files: describeFiles(t, layers[0])}, string(output)
}

func appendFlags(arguments []string, prefix string, values []string) []string {
	for _, value := range values {
		arguments = append(arguments, prefix+value)
	}
	return arguments
}
