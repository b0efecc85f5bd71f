package layer

import (
	"archive/tar"
	"bytes"
	"encoding/gob"
	"errors"
	"io"
	"maps"
	"strings"
	"testing"

	"github.com/erofs/go-erofs"
	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"ramet/internal/sys/errdefs"
)

// netRaw is what setcap writes for cap_net_raw+ep.
const netRaw = "\x01\x00\x00\x02\x00\x20\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"

// aclOf returns an ACL that lets the user 1234 read, with permissions for the owner, the mask and the others.
func aclOf(owner, mask, others uint16) string {
	return encodeACL([]aclEntry{
		{aclOwner, owner, aclNoID}, {aclUser, 4, 1234}, {aclOwningGroup, 0, aclNoID}, {aclMask, mask, aclNoID}, {aclOthers, others, aclNoID},
	})
}

func withXattrs(name string, all map[string]string) tar.Header {
	header := tar.Header{Name: name, Mode: 0o640, PAXRecords: make(map[string]string)}
	for name, value := range all {
		header.PAXRecords[xattrRecordPrefix+name] = value
	}
	return header
}

// drawnXattrs has sizes that leave a tail no room in its inode's block, and that go past that block.
var drawnXattrs = rapid.Custom(func(t *rapid.T) map[string]string {
	size := rapid.SampledFrom([]int{0, 1, 3800, 3990, 9001}).Draw(t, "size")
	name := rapid.SampledFrom([]string{"", "user.a", "trusted.bc"}).Draw(t, "name")
	if name == "" {
		return nil
	}
	return withXattrs("", map[string]string{name: strings.Repeat("v", size), defaultACLName: aclOf(7, 5, 0)}).PAXRecords
})

func xattrsByName(stat *erofs.Stat) map[string]string {
	all := make(map[string]string)
	for name, value := range stat.Xattrs {
		all[strings.TrimSuffix(name, ".")] = value // The library puts a dot after the name of an ACL.
	}
	return all
}

func TestAttributesAreKeptAsLinuxGivesThemBack(t *testing.T) {
	type all = map[string]string
	equalToMode := encodeACL([]aclEntry{{aclOwner, 7, 0}, {aclOwningGroup, 0, 0}, {aclOthers, 0, 0}})
	ofRoot := "\x01\x00\x00\x03" + netRaw[4:] + "\x00\x00\x00\x00"
	ofNamespace := "\x01\x00\x00\x03" + netRaw[4:] + "\x05\x00\x00\x00"
	for _, c := range []struct {
		name        string
		given, want all
	}{
		{"file", all{"user.a": "\x00\xff", "user.empty": "", "trusted.b": "2"}, all{"user.a": "\x00\xff", "user.empty": "", "trusted.b": "2"}},
		{"capability", all{capabilityName: ofRoot}, all{capabilityName: netRaw}},
		{"capability in a namespace", all{capabilityName: ofNamespace}, all{capabilityName: ofNamespace}},
		{"the mode wins", all{accessACLName: aclOf(7, 7, 7)}, all{accessACLName: aclOf(6, 4, 0)}},
		{"no more than the mode", all{accessACLName: equalToMode, defaultACLName: aclOf(7, 7, 7)}, all{}},
		{"directory/", all{defaultACLName: aclOf(7, 7, 7)}, all{defaultACLName: aclOf(7, 7, 7)}},
		{"overlay/", all{"trusted.overlay.opaque": "y", "user.overlay.opaque": "y", "trusted.overlay.redirect": "/etc"}, all{}},
		{"foreign", all{"security.selinux": "bin_t", "com.apple.provenance": "1"}, all{}},
		{"./", all{"user.a": strings.Repeat("x", 5000)}, all{}},
	} {
		tree := mergedTree(t, tarOf(withXattrs(c.name, c.given)))
		var packed bytes.Buffer
		if err := tree.WriteTar(t.Context(), &packed, c.name, "copy"); err != nil {
			t.Fatal(err)
		}
		header, err := tar.NewReader(&packed).Next()
		if err != nil {
			t.Fatal(err)
		}
		got := make(all)
		maps.Copy(got, header.PAXRecords)
		if diff := cmp.Diff(withXattrs("", c.want).PAXRecords, got); diff != "" {
			t.Errorf("%s (-want +got):\n%s", c.name, diff)
		}
	}
}

func TestBadAttributesAreRefused(t *testing.T) {
	withoutMask := encodeACL([]aclEntry{{aclOwner, 7, 0}, {aclUser, 4, 1}, {aclOwningGroup, 0, 0}, {aclOthers, 0, 0}})
	for _, c := range []struct {
		name, value string
		want        errdefs.Code
	}{
		{capabilityName, netRaw[:12], errdefs.Invalid},
		{capabilityName, netRaw + "\x00\x00\x00\x00", errdefs.Invalid},
		{accessACLName, "user::rwx", errdefs.Invalid},
		{accessACLName, withoutMask, errdefs.Invalid},
		{"user.", "1", errdefs.Invalid},
		{"user." + strings.Repeat("n", 251), "1", errdefs.Invalid},
		{"user.a", strings.Repeat("v", MaxXattrBytes), errdefs.TooLarge},
	} {
		tree, _, err := assemble(0, tarOf(withXattrs("the-file", map[string]string{c.name: c.value})))
		tree.Close()
		if !errdefs.Is(err, c.want) || !strings.Contains(err.Error(), "the-file") {
			t.Errorf("%.30s: got %v", c.name, err)
		}
	}
}

func TestReleaseOneRefusesAnIndexWithAttributes(t *testing.T) {
	index := indexOf(t, tarOf(withXattrs("a", map[string]string{"user.a": "1"})))
	var entry Entry
	err := gob.NewDecoder(bytes.NewReader(index[len(indexHeader):])).Decode(&entry)
	if err == nil || errors.Is(err, io.EOF) {
		t.Errorf("got %v", err)
	}
}

// A snapshot of release 0.1.0 needs the layers as that release unpacked them.
func TestALayerCanBeUnpackedAgainWithoutItsAttributes(t *testing.T) {
	plain, _ := goldenLayers()
	marked := tarOf(append(headersOf(t, plain), withXattrs("ping", map[string]string{capabilityName: netRaw}))...)
	want := indexOf(t, tarOf(append(headersOf(t, plain), withXattrs("ping", nil))...))

	data, index, err := unpackInMemory(marked)
	if err != nil {
		t.Fatal(err)
	}
	var again bytes.Buffer
	if err := WriteLayerTarWithoutXattrs(t.Context(), &again, bytes.NewReader(index), bytes.NewReader(data)); err != nil {
		t.Fatal(err)
	}
	if !bytes.Equal(indexOf(t, again.Bytes()), want) {
		t.Error("the index differs from that of the same tar without attributes")
	}
}

func headersOf(t *testing.T, packed []byte) (headers []tar.Header) {
	t.Helper()
	for in := tar.NewReader(bytes.NewReader(packed)); ; {
		header, err := in.Next()
		if err != nil {
			return headers
		}
		headers = append(headers, *header)
	}
}

// An unpacker has read hostile input, so its index is hostile too.
func FuzzIndex(f *testing.F) {
	var seed bytes.Buffer
	out := newIndexWriter(&seed)
	for _, mode := range []uint32{0o40750, 0o100640} {
		attributes, _ := encodeXattrs(map[string]string{"user.a": "b", accessACLName: aclOf(7, 5, 0), capabilityName: netRaw}, mode)
		_ = out.add(Entry{Path: "/a", Inode: Inode{Mode: mode, xattrs: attributes}})
	}
	_ = out.flush()
	f.Add(seed.Bytes())
	f.Fuzz(func(t *testing.T, index []byte) {
		entries, _, _ := readIndex(bytes.NewReader(index), 1<<20)
		for _, e := range entries {
			if len(e.xattrs) > MaxXattrBytes || len(e.xattrs)%xattrAlignment != 0 {
				t.Fatalf("%q has %d bytes of attributes", e.Path, len(e.xattrs))
			}
			for name := range e.xattrs.decode() {
				if isOverlayXattr(name) {
					t.Fatalf("%q has %s", e.Path, name)
				}
			}
		}
	})
}

func FuzzXattrs(f *testing.F) {
	f.Add("user.a", "b", uint32(0o100644))
	f.Add(accessACLName, aclOf(7, 5, 0), uint32(0o100644))
	f.Add(defaultACLName, aclOf(7, 5, 0), uint32(0o40755))
	f.Add(capabilityName, netRaw, uint32(0o100755))
	f.Fuzz(func(t *testing.T, name, value string, mode uint32) {
		encoded, err := encodeXattrs(map[string]string{name: value}, mode)
		if err == nil && !encoded.isValidFor(mode) {
			t.Fatalf("an index would refuse %q", encoded)
		}
	})
}
