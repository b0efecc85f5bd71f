package template

import (
	"archive/tar"
	"bytes"
	"encoding/pem"
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"ramet/internal/sys/errdefs"
)

func certificateOf(content string) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: []byte(strings.Repeat(content, 30))}))
}

// filtered takes and returns contents by name. A content that begins with "->" is a link's target.
func filtered(files map[string]string) (map[string]string, error) {
	var packed bytes.Buffer
	err := newLayerFilter(certificateOf("egress")+certificateOf("gateway")).apply(&packed, func(w io.Writer) error {
		out := tar.NewWriter(w)
		for name, content := range files {
			header := &tar.Header{Name: name, Mode: 0o644, Size: int64(len(content))}
			if target, isLink := strings.CutPrefix(content, "->"); isLink {
				header = &tar.Header{Name: name, Typeflag: tar.TypeSymlink, Linkname: target}
				content = ""
			}
			_ = out.WriteHeader(header)
			_, _ = io.WriteString(out, content)
		}
		return out.Close()
	})
	if err != nil {
		return nil, err
	}
	kept := make(map[string]string)
	for in := tar.NewReader(&packed); ; {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			return kept, nil
		}
		if err != nil {
			return nil, err
		}
		content, _ := io.ReadAll(in)
		kept[header.Name] = header.Linkname + string(content)
	}
}

func TestACommitLeavesOutTheGatewaysCertificates(t *testing.T) {
	public := certificateOf("public")
	injected := strings.ReplaceAll(certificateOf("egress"), "\n", "\r\n") + certificateOf("gateway")
	got, err := filtered(map[string]string{
		"./etc/ssl/certs/ca-certificates.crt":         public + injected + "# later\n" + public,
		"./etc/pki/tls/certs/ca-bundle.crt":           injected,
		"./usr/local/share/ca-certificates/ramet.crt": injected,
		"./etc/ssl/certs/ramet.pem":                   "->/usr/local/share/ca-certificates/ramet.crt",
		"./etc/ssl/certs/0a1b2c3d.0":                  "->ramet.pem",
		"./etc/ssl/certs/other.pem":                   "->/usr/share/other.crt",
		"./home/user/ramet.crt":                       injected,
	})
	if err != nil {
		t.Fatal(err)
	}
	want := map[string]string{
		"./etc/ssl/certs/ca-certificates.crt":             public + "# later\n" + public,
		"./etc/pki/tls/certs/.wh.ca-bundle.crt":           "",
		"./usr/local/share/ca-certificates/.wh.ramet.crt": "",
		"./etc/ssl/certs/.wh.ramet.pem":                   "",
		"./etc/ssl/certs/.wh.0a1b2c3d.0":                  "",
		"./etc/ssl/certs/other.pem":                       "/usr/share/other.crt",
		"./home/user/ramet.crt":                           injected,
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestACommitRefusesAFileThatWouldDeleteAnother(t *testing.T) {
	if _, err := filtered(map[string]string{"./bin/.wh.sh": ""}); !errdefs.Is(err, errdefs.Invalid) {
		t.Errorf("got %v", err)
	}
}

func FuzzCommittedBundle(f *testing.F) {
	f.Add(certificateOf("public"), "\n")
	const name = "./etc/ssl/certs/ca-certificates.crt"
	f.Fuzz(func(t *testing.T, before, after string) {
		if strings.Contains(before+after, certificateOf("gateway")[28:80]) {
			return
		}
		got, err := filtered(map[string]string{name: "#" + before + "\n" + certificateOf("gateway") + after})
		if err != nil || strings.Contains(got[name], certificateOf("gateway")) {
			t.Fatalf("got %q, %v", got[name], err)
		}
	})
}
