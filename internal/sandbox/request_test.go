package sandbox

import "testing"

// A retry across an upgrade must find the fingerprint that its first try has stored.
func TestFingerprintsStay(t *testing.T) {
	for want, request := range map[string]any{"CREATE": CreateRequest{History: &Retention{}}, "FORK": ForkRequest{}} {
		if got := fingerprint(request); got != want {
			t.Errorf("that of %T is %s, and was %s", request, got, want)
		}
	}
}
