package sandbox

import (
	"testing"
)

// A retry across an upgrade must find the fingerprint that its first try has stored.
func TestFingerprintsStay(t *testing.T) {
	for want, request := range map[string]any{
		"d81c8a59bd9e9c5d6b003a643d8b018b": CreateRequest{History: &Retention{}},
		"bbb6b0b80c34575f22677f851ea8b0f4": ForkRequest{},
	} {
		if got := Fingerprint(request); got != want {
			t.Errorf("that of %T is %s, and was %s", request, got, want)
		}
	}
}
