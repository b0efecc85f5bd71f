//go:build docker || microvm

package test

import (
	"testing"

	ramet "ramet/sdk/go"
)

// stagedDockerfile needs BuildKit for its here-document and its cache mount.
const stagedDockerfile = `FROM ` + busyboxImage + ` AS fetch
RUN wget -qO /fetched http://ok.test/

FROM ` + busyboxImage + `
COPY --from=fetch /fetched /result/fetched
COPY version /result/version
RUN --mount=type=cache,target=/cache <<END
cat /result/version >>/cache/versions
cp /cache/versions /result/versions
rm /bin/wget
END
CMD cat /result/versions /result/fetched; test ! -e /bin/wget
`

func TestDockerBuild(t *testing.T) {
	s := startDockerServer(t)
	parent := s.dockerBox(ramet.CreateOptions{})
	parent.writeFiles(map[string]string{"app/Dockerfile": stagedDockerfile, "app/version": "first\n"})
	parent.run("docker build --tag app app")
	equal(t, parent.run("docker run --rm app"), "first\nok.test at "+siteA)
	equal(t, len(s.internet.saw("request ok.test/")), 1)

	// A fork has its parent's cache, so it does not fetch again.
	child := parent.fork(1)[0]
	child.run("echo second >app/version; docker build --tag app app")
	equal(t, child.run("docker run --rm app"), "first\nsecond\nok.test at "+siteA)
	equal(t, s.internet.saw("request ok.test/"), nil)
	equal(t, parent.run("docker run --rm app"), "first\nok.test at "+siteA)

	child.setNetwork(only(registryHost))
	refusal := child.exec(ramet.Command{Line: "docker build --no-cache app"})
	equal(t, refusal.ExitCode, 1)
	contains(t, refusal.Stderr, "bad address 'ok.test'")
	equal(t, s.internet.saw("request ok.test/"), nil)
}
