//go:build docker || microvm

package test

import (
	"strings"
	"testing"

	ramet "ramet/sdk/go"
)

func TestDockerLoadsAnExportedTemplate(t *testing.T) {
	s := startDockerServer(t)
	reference := s.registry.push("exported", exportedImage(t, busybox(t)))
	must(t, errorOf(s.Build(bounded(t), "web:v1", ramet.BuildOptions{From: reference})))
	must(t, errorOf(s.Pull(bounded(t), reference, ramet.PullOptions{})))
	b := s.dockerBox(ramet.CreateOptions{})
	load := func(image string) string {
		archive, err := s.ExportImage(bounded(t), image, ramet.ExportImageOptions{})
		must(t, err)
		defer archive.Close()
		must(t, errorOf(b.files().Upload(bounded(t), "image.tar", archive, 0o644)))
		return strings.TrimSpace(b.run("docker load --quiet <image.tar"))
	}

	equal(t, load("web:v1"), "Loaded image: web:v1")
	equal(t, strings.TrimSpace(b.run("docker run --rm web:v1 /bin/sh -c \""+strings.ReplaceAll(listExported, "$", `\$`)+"\"")), listedExported)
	equal(t, load(reference), "Loaded image: "+reference+":latest")
	equal(t, strings.TrimSpace(b.run("docker run --rm --pull never "+reference)), listedExported)
}

func TestDockerRunsAnExportedCommit(t *testing.T) {
	s := startDockerServer(t)
	source := s.box(ramet.CreateOptions{Image: s.registry.push("xattrs", imageWithXattrs(t))})
	source.run("printf 'new ' >/srv/inherits/new")
	must(t, errorOf(s.Commit(bounded(t), source.sandbox.Now(), "saved", ramet.CommitOptions{})))
	archive, err := s.ExportImage(bounded(t), "saved", ramet.ExportImageOptions{})
	must(t, err)
	defer archive.Close()
	b := s.dockerBox(ramet.CreateOptions{})
	must(t, errorOf(b.files().Upload(bounded(t), "image.tar", archive, 0o644)))
	b.run("docker load <image.tar")
	const asApp = "docker run --rm --user app --cap-add DAC_READ_SEARCH saved /bin/sh -c 'cat /srv/closed /srv/shared /srv/inherits/*; /opt/cat /srv/closed'"
	equal(t, b.run(asApp), "shared new closed ")

	// A commit of this sandbox keeps the archive and the daemon, and says that it keeps no image.
	var log strings.Builder
	must(t, errorOf(s.Commit(bounded(t), b.sandbox.Now(), "with-docker", ramet.CommitOptions{Progress: func(p ramet.Progress) { log.WriteString(p.Text) }})))
	contains(t, log.String(), "Docker's images, containers and volumes are not kept")
	equal(t, s.dockerBox(ramet.CreateOptions{Template: "with-docker"}).run("ls image.tar; docker images --quiet"), "image.tar")
}
