package sandboxtest

import (
	"strings"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"ramet/internal/sys/errdefs"
)

// Must ends the test if there is an error.
func Must(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// Equal ends the test unless two values are equal. It takes an empty slice or map for a nil one.
func Equal[Value any](t T, got, want Value) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Fatalf("mismatch (-want +got):\n%s", diff)
	}
}

// Contains ends the test unless a text has a part.
func Contains(t T, text, part string) {
	t.Helper()
	if !strings.Contains(text, part) {
		t.Fatalf("%q lacks %q", text, part)
	}
}

// Refused ends the test unless an error has a class, and its message names a cause.
func Refused(t T, err error, code errdefs.Code, cause string) {
	t.Helper()
	if err == nil || errdefs.From(err).Code != code || !strings.Contains(err.Error(), cause) {
		t.Fatalf("got %#v, want an error of class %s about %q", err, code, cause)
	}
}

// ErrorOf drops the first result of a call.
func ErrorOf[Value any](_ Value, err error) error { return err }
