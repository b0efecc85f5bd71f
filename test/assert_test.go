package test

import (
	"context"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	ramet "ramet/sdk/go"
)

func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), 2*patience)
	t.Cleanup(cancel)
	return ctx
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// equal decides by reflect.DeepEqual, which is stricter than go-cmp about types with an Equal method,
// and much faster on the contents of large files. A failure shows go-cmp's diff.
func equal[Value any](t *testing.T, got, want Value) {
	t.Helper()
	if reflect.DeepEqual(got, want) {
		return
	}
	diff := cmp.Diff(want, got, cmp.Exporter(func(reflect.Type) bool { return true }))
	if diff == "" {
		diff = fmt.Sprintf("- %#v\n+ %#v", want, got)
	}
	t.Fatalf("values differ (-want +got):\n%.4000s", diff)
}

func contains(t *testing.T, text, part string) {
	t.Helper()
	if !strings.Contains(text, part) {
		t.Fatalf("%.2000q lacks %q", text, part)
	}
}

// refused checks an error's class, and that its message names the cause.
func refused(t *testing.T, err error, code ramet.Code, cause string) {
	t.Helper()
	if !ramet.Is(err, code) || !strings.Contains(err.Error(), cause) {
		t.Fatalf("got %#v, want %s about %q", err, code, cause)
	}
}

func errorOf[Value any](_ Value, err error) error { return err }

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until: %s", what)
		}
	}
}

func itoa(n int) string { return fmt.Sprint(n) }
