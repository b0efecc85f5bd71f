package builtin

import "testing"

func TestSubordinateIDsAreFoundByNameOrNumber(t *testing.T) {
	const ranges = "# ann:1:2\nanna:100000:65536\nann:200000:65536\n1002:300000:1000\nann:400000:1\n"
	for _, each := range []struct{ name, uid, want string }{
		{"ann", "1001", "200000 65536"},
		{"bob", "1002", "300000 1000"},
		{"eve", "1003", " "},
	} {
		first, count, found := findRange(ranges, each.name, each.uid)
		if first+" "+count != each.want || found != (first != "") {
			t.Errorf("%s has %q and %q, and found is %v", each.name, first, count, found)
		}
	}
}
