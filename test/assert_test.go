package test

import (
	"context"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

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

func equal[Value any](t *testing.T, got, want Value) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got  %.1000s\nwant %.1000s", fmt.Sprintf("%#v", got), fmt.Sprintf("%#v", want))
	}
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
