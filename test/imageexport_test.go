package test

import (
	"archive/tar"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	ramet "ramet/sdk/go"
)

// exportedImage has two layers whose merged files differ from those of either.
func exportedImage(t *testing.T, base v1.Layer) v1.Image {
	tool := file("srv/tool", "tool")
	tool.Mode = 0o4750
	tool.Uid = 70000
	closed := dir("srv")
	closed.Mode = 0o1711
	lower := tarOf(t, closed, tool, file("srv/secret", "s3cret"))
	upper := tarOf(t, file("srv/.wh.secret", ""), link(tar.TypeLink, "srv/again", "srv/tool"))
	config := v1.Config{Env: []string{"A=1"}, WorkingDir: "/srv", Cmd: []string{"/bin/sh", "-c", listExported}}
	return imageOf(t, config, base, layerOf(t, lower), layerOf(t, upper))
}

const (
	listExported   = `echo $A; stat -c '%n %a %u' .; stat -c '%n %a %u %h' *`
	listedExported = "1\n. 1711 0\nagain 4750 70000 2\ntool 4750 70000 2"
)

func imageExports(t imageTest) {
	reference := t.registry.push("exported:v1", exportedImage(t.T, t.base))
	refused(t.T, errorOf(t.s.ExportImage(bounded(t.T), reference, ramet.ExportImageOptions{})), ramet.NotFound, "has pulled no such image")
	refused(t.T, errorOf(t.s.ExportImage(bounded(t.T), "base", ramet.ExportImageOptions{Tag: "Web"})), ramet.InvalidArgument, "Docker allows")
	must(t.T, errorOf(t.s.Pull(bounded(t.T), reference, ramet.PullOptions{})))
	refused(t.T, errorOf(t.s.tenant().ExportImage(bounded(t.T), reference, ramet.ExportImageOptions{})), ramet.NotFound, "no such image")

	dir := t.TempDir()
	manifest := t.s.script(dir, "ramet image export "+reference+" a.tar; mkdir layout; tar xf a.tar -C layout; cat layout/manifest.json")
	contains(t.T, manifest, `"RepoTags":["`+reference+`"]`)
	equal(t.T, t.s.script(dir, "ramet image export "+reference+" - | cmp - a.tar; grep -c srv/secret a.tar || true"), "0")
	must(t.T, errorOf(t.s.Pull(bounded(t.T), "oci:"+dir+"/layout", ramet.PullOptions{})))
	loaded := t.box(ramet.CreateOptions{Image: "docker-archive:" + dir + "/a.tar"})
	equal(t.T, strings.TrimSpace(loaded.run(listExported)), listedExported)
}
