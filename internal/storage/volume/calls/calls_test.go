package calls

import (
	"bytes"
	"reflect"
	"testing"
)

func FuzzRequest(f *testing.F) {
	f.Add((&Request{Arguments: Arguments{Op: Write, Offset: 7}, Mount: "m", Path: "a/b", Data: []byte("data")}).Append(nil))
	f.Add([]byte{0xff, 0xff, 0xff, 0xff})
	f.Fuzz(func(t *testing.T, data []byte) {
		var first, second Request
		var buffer []byte
		if first.Read(bytes.NewReader(data), &buffer) != nil {
			if cap(buffer) > MaxData+2*MaxPath {
				t.Fatalf("it took %d bytes", cap(buffer))
			}
		} else if err := second.Read(bytes.NewReader(first.Append(nil)), new([]byte)); err != nil || !reflect.DeepEqual(first, second) {
			t.Fatalf("%+v came back as %+v: %v", first, second, err)
		}
	})
}

// Running sandboxes outlive an upgrade, so these must never change.
func TestLayout(t *testing.T) {
	if request, reply := len(new(Request).Append(nil)), len(new(Reply).Append(nil)); request != 84 || reply != 100 || Grow != 16 || TestLock != 20 || Exclusive != 2 || SetModified != 32 {
		t.Fatal(request, reply, Grow, SetModified)
	}
}
