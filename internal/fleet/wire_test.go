package fleet

import (
	"bytes"
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"ramet/internal/fleet/coordinator"
	"ramet/internal/sandbox"
	"ramet/internal/storage/snapshot"
	"ramet/internal/sys/errdefs"
)

// Nodes of different builds run side by side during an upgrade, and many of their messages are structs without tags.
// So renaming a field can change the protocol. These tests fail when that happens: give the field a tag with its old name.

var update = flag.Bool("update", false, "rewrite testdata/wire, after adding a field that older nodes may ignore")

// wireTypes has all that one node sends to another, or leaves in the database for the others to read.
var wireTypes = map[string]reflect.Type{
	"peer-request":   reflect.TypeFor[coordinator.PeerRequest](),
	"peer-response":  reflect.TypeFor[coordinator.PeerResponse](),
	"envelope":       reflect.TypeFor[envelope](),
	"create-request": reflect.TypeFor[sandbox.CreateRequest](),
	"branch":         reflect.TypeFor[sandbox.ForkBatch](),
	"record":         reflect.TypeFor[sandbox.Record](),
	"step":           reflect.TypeFor[sandbox.Step](),
	"load":           reflect.TypeFor[Load](),
	"profile":        reflect.TypeFor[Profile](),
}

// TestMessagesKeepTheirFormat encodes each message twice. The full one shows every key and its type,
// and the empty one shows which keys are left out when they have no value.
func TestMessagesKeepTheirFormat(t *testing.T) {
	for name, wireType := range wireTypes {
		t.Run(name, func(t *testing.T) {
			full := reflect.New(wireType)
			fill(t, full.Elem())
			got := canonical(t, map[string]any{"full": full.Interface(), "empty": reflect.New(wireType).Interface()})
			file := filepath.Join("testdata", "wire", name+".json")
			if *update {
				must(t, os.WriteFile(file, []byte(got), 0o644))
			}
			want, err := os.ReadFile(file)
			must(t, err)
			compareLines(t, got, string(want))
		})
	}
}

func TestMessagesAreReadWithoutLoss(t *testing.T) {
	for name, wireType := range wireTypes {
		t.Run(name, func(t *testing.T) {
			stored, err := os.ReadFile(filepath.Join("testdata", "wire", name+".json"))
			must(t, err)
			var pinned struct{ Full json.RawMessage }
			must(t, json.Unmarshal(stored, &pinned))
			message := reflect.New(wireType).Interface()
			must(t, json.Unmarshal(pinned.Full, message))
			compareLines(t, canonical(t, message), canonical(t, pinned.Full))
		})
	}
}

// TestEachPeerRequestKeepsItsKey tells apart the fields of one type, to which fill gives the same value.
func TestEachPeerRequestKeepsItsKey(t *testing.T) {
	for key, request := range map[string]coordinator.PeerRequest{
		"ID":           {ID: "sandbox"},
		"FilesOnly":    {FilesOnly: true},
		"Attempt":      {Attempt: "attempt"},
		"BindsSecrets": {BindsSecrets: true},
		"Reads":        {Reads: 2},
		"Create":       {Create: &sandbox.CreateRequest{}},
		"Sprout":       {StartChildren: &sandbox.ForkBatch{}},
		"Capture":      {Capture: true},
		"Step":         {Step: new(0)},
		"Release":      {Release: true},
		"Arrive":       {Accept: true},
		"Delete":       {Delete: true},
		"PromoteInto":  {PromoteInto: "ancestor"},
	} {
		encoded := canonical(t, request)
		var sent map[string]any
		must(t, json.Unmarshal([]byte(encoded), &sent))
		if len(sent) != 2 || sent["Project"] == nil || sent[key] == nil {
			t.Errorf("want only the keys Project and %s in %s", key, encoded)
		}
	}
}

func TestNamesBetweenNodesStay(t *testing.T) {
	for _, name := range []struct{ got, want string }{
		{peerRequestPath, "/1/errand"},
		{reloadPath, "/1/reload"},
		{volumesPath, "/1/volumes"},
		{hopHeader, "Ramet-Hop"},
		{Leader, "leader"},
		{Volumes, "volumes"},
		{Builds, "builds"},
		{LinkPrefix, "link:"},
		{snapshot.WithFormatMarks(nil, 2)[0], "snapshot_format_2"},
		{HoldKey(strings.Repeat("a", 40)), strings.Repeat("a", 32)},
		{string(sandbox.Running), "running"},
		{string(sandbox.Paused), "paused"},
		{string(sandbox.Ended), "ended"},
		{string(errdefs.Unavailable), "unavailable"},
	} {
		if name.got != name.want {
			t.Errorf("got %q, want %q", name.got, name.want)
		}
	}
}

// fill sets all that JSON encodes of a value. What it sets depends only on the type, so fields may be reordered.
func fill(t *testing.T, value reflect.Value) {
	switch {
	case value.Type() == reflect.TypeFor[time.Time]():
		value.Set(reflect.ValueOf(time.Date(2020, 1, 2, 3, 4, 5, 6, time.UTC)))
	case value.Type() == reflect.TypeFor[time.Duration]():
		value.SetInt(int64(time.Second))
	case value.CanInt():
		value.SetInt(1)
	case value.CanUint():
		value.SetUint(2)
	case value.CanFloat():
		value.SetFloat(0.5)
	case value.Kind() == reflect.Bool:
		value.SetBool(true)
	case value.Kind() == reflect.String:
		value.SetString("text")
	case value.Kind() == reflect.Pointer:
		value.Set(filled(t, value.Type().Elem()).Addr())
	case value.Kind() == reflect.Slice:
		value.Set(reflect.Append(value, filled(t, value.Type().Elem())))
	case value.Kind() == reflect.Map:
		value.Set(reflect.MakeMap(value.Type()))
		value.SetMapIndex(filled(t, value.Type().Key()), filled(t, value.Type().Elem()))
	case value.Kind() == reflect.Struct:
		for field, member := range value.Fields() {
			if (field.IsExported() || field.Anonymous) && field.Tag.Get("json") != "-" {
				fill(t, member)
			}
		}
	default:
		t.Fatalf("a message has a field of the type %s, which fill does not know", value.Type())
	}
}

func filled(t *testing.T, of reflect.Type) reflect.Value {
	value := reflect.New(of).Elem()
	fill(t, value)
	return value
}

// canonical returns indented JSON with sorted keys.
func canonical(t *testing.T, message any) string {
	encoded, err := json.Marshal(message)
	must(t, err)
	decoder := json.NewDecoder(bytes.NewReader(encoded))
	decoder.UseNumber()
	var plain any
	must(t, decoder.Decode(&plain))
	sorted, err := json.MarshalIndent(plain, "", "\t")
	must(t, err)
	return string(sorted) + "\n"
}

func compareLines(t *testing.T, got, want string) {
	t.Helper()
	if got == want {
		return
	}
	gotLines := strings.Split(got, "\n")
	wantLines := strings.Split(want, "\n")
	line := 0
	for line < min(len(gotLines), len(wantLines))-1 && gotLines[line] == wantLines[line] {
		line++
	}
	t.Errorf("line %d: got %s, want %s", line+1, strings.TrimSpace(gotLines[line]), strings.TrimSpace(wantLines[line]))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
