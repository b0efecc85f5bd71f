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
