//go:build docker

package test

import (
	"path/filepath"
	"testing"

	ramet "ramet/sdk/go"
)

func TestDockerTestcontainers(t *testing.T) {
	s := startDockerServer(t)
	s.pushStack()
	parent := s.dockerBox(stackSize)
	files := map[string]string{"test_containers.py": textOf(t, "testdata/testcontainers/test_containers.py")}
	for _, wheel := range glob(tools + "/stack/wheels/*.whl") {
		files["wheels/"+filepath.Base(wheel)] = textOf(t, wheel)
	}
	parent.writeFiles(files)
	parent.run("pip install --quiet --no-index --no-compile wheels/*")

	// Ryuk's image can be had only from a container registry.
	suite := parent.start(ramet.Command{Line: "python3 -m pytest --exitfirst; touch ended", Env: map[string]string{"TESTCONTAINERS_RYUK_DISABLED": "true"}})
	parent.run("until [ -e waiting ] || [ -e ended ]; do sleep 0.2; done")
	child := parent.fork(1)[0]
	for name, b := range map[string]*box{"parent": parent, "child": child} {
		b.run("echo " + name + " >draft; mv draft name")
		contains(t, b.finish(suite).Stdout, "= 6 passed")
		equal(t, b.run("docker ps --all --quiet"), "")
	}
}
