package test

import (
	"archive/tar"
	"errors"
	"io"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	ramet "ramet/sdk/go"
)

// readsAll is what setcap writes for cap_dac_read_search+ep.
const readsAll = "\x01\x00\x00\x02\x04\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"

// aclForApp is user::rw-,user:app:r--,group::---,mask::r--,other::---.
const aclForApp = "\x02\x00\x00\x00" + "\x01\x00\x06\x00\xff\xff\xff\xff" + "\x02\x00\x04\x00\xd2\x04\x00\x00" +
	"\x04\x00\x00\x00\xff\xff\xff\xff" + "\x10\x00\x04\x00\xff\xff\xff\xff" + "\x20\x00\x00\x00\xff\xff\xff\xff"

// marked returns a member with a mode, and with extended attributes that are each a name and a value.
func marked(m member, mode int64, xattrs ...string) member {
	m.Mode = mode
	m.PAXRecords = make(map[string]string)
	for ; len(xattrs) > 0; xattrs = xattrs[2:] {
		m.PAXRecords["SCHILY.xattr."+xattrs[0]] = xattrs[1]
	}
	return m
}

// imageWithXattrs has files that the user app can read only through an attribute.
func imageWithXattrs(t *testing.T) v1.Image {
	members := []member{
		marked(file("opt/cat", string(readFile(t, "/bin/busybox"))), 0o755, "security.capability", readsAll),
		marked(file("srv/closed", "closed "), 0o600),
		marked(file("srv/shared", "shared "), 0o640, "system.posix_acl_access", aclForApp, "user.note", "kept"),
		marked(dir("srv/inherits"), 0o755, "system.posix_acl_default", aclForApp),
		marked(dir("bin"), 0o755, "trusted.overlay.opaque", "y", "user.overlay.opaque", "y"),
	}
	return imageOf(t, v1.Config{}, busybox(t), layerOf(t, tarOf(t, members...)))
}

// readAsApp returns what a user who is not root can read with the help of the attributes.
func (b *box) readAsApp() string {
	return b.exec(ramet.Command{Line: "cat /srv/closed /srv/shared /srv/inherits/*; /opt/cat /srv/closed", User: "app"}).Stdout
}

// exportedXattrs returns the attributes of one file of a template.
func (t imageTest) exportedXattrs(template, name string) map[string]string {
	archive, err := t.s.ExportImage(bounded(t.T), template, ramet.ExportImageOptions{})
	must(t.T, err)
	defer archive.Close()
	blobs := tar.NewReader(archive)
	must(t.T, errors.Join(errorOf(blobs.Next()), errorOf(blobs.Next()))) // The layer is the second entry.
	for files := tar.NewReader(blobs); ; {
		header, err := files.Next()
		must(t.T, err)
		if header.Name != name {
			continue
		}
		must(t.T, errorOf(io.Copy(io.Discard, archive)))
		xattrs := make(map[string]string)
		for key, value := range header.PAXRecords {
			if name, isXattr := strings.CutPrefix(key, "SCHILY.xattr."); isXattr {
				xattrs[name] = value
			}
		}
		return xattrs
	}
}

func imageXattrs(t imageTest) {
	reference := t.registry.push("xattrs", imageWithXattrs(t.T))
	b := t.box(ramet.CreateOptions{Image: reference})
	equal(t.T, b.readAsApp(), "shared closed ")

	// A copy-up keeps the attributes, so it is no change. A write takes the capability away.
	child := b.fork(1)[0]
	child.run("touch /opt/cat /srv/shared; printf 'new ' >/srv/inherits/new")
	equal(t.T, child.readAsApp(), "shared new closed ")
	equal(t.T, child.diff(b.sandbox.Now()), []string{"a /srv/inherits/new"})
	child.run("echo >>/opt/cat")
	equal(t.T, child.readAsApp(), "shared new ")

	// The second stage gets its attributes from a step's layer, through a copy.
	t.mustBuild("xattrs", ramet.BuildOptions{Dockerfile: "FROM " + reference + ` AS first
RUN touch /opt/cat /srv/shared; printf 'new ' >/srv/inherits/new
` + t.from() + `COPY --from=first /opt /opt
COPY --from=first /srv /srv`})
	equal(t.T, t.of("xattrs").readAsApp(), "shared new closed ")
	equal(t.T, t.exportedXattrs("xattrs", "srv/shared"), map[string]string{"system.posix_acl_access": aclForApp, "user.note": "kept"})
	must(t.T, t.s.DeleteTemplate(bounded(t.T), "xattrs"))
}
