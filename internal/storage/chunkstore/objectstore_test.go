package chunkstore

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"
)

// objectStores has, for each kind of object store, the function that returns the location and the options of an empty one.
var objectStores = map[string]func(t *testing.T) (string, S3Options){
	"directory": func(t *testing.T) (string, S3Options) { return t.TempDir(), S3Options{} },
	"s3": func(t *testing.T) (string, S3Options) {
		server := httptest.NewServer(&fakeS3{objects: make(map[string][]byte)})
		t.Cleanup(server.Close)
		return "s3://bucket/prefix", S3Options{Endpoint: server.URL, Region: "test", AccessKey: "key", SecretKey: "secret"}
	},
}

func TestObjectStoresKeepTheContract(t *testing.T) {
	for kind, prepare := range objectStores {
		t.Run(kind, func(t *testing.T) {
			location, options := prepare(t)
			store, err := OpenObjectStore("--flag", location, options)
			if err != nil {
				t.Fatal(err)
			}
			defer store.Close()
			checkContract(t, store)
		})
	}
}

func checkContract(t *testing.T, store ObjectStore) {
	ctx := t.Context()
	name := ObjectName("key", ID{1})
	checkMissing := func() {
		t.Helper()
		if _, err := store.Size(ctx, name); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("the size of a missing object gives %v", err)
		}
		if _, err := store.Get(ctx, name); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("reading a missing object gives %v", err)
		}
		if err := store.Remove(ctx, name); err != nil {
			t.Errorf("removing a missing object gives %v", err)
		}
	}
	checkMissing()

	data := random(maxChunkBytes)
	for range 2 { // Two uploads may store the same chunk.
		if err := store.Put(ctx, name, data); err != nil {
			t.Fatal(err)
		}
	}
	if size, err := store.Size(ctx, name); err != nil || size != int64(len(data)) {
		t.Errorf("the object has %d bytes: %v", size, err)
	}
	if got, err := store.Get(ctx, name); err != nil || !bytes.Equal(got, data) {
		t.Errorf("the object has come back with %d bytes: %v", len(got), err)
	}

	if err := store.Put(ctx, name, random(maxObjectBytes+1)); err != nil {
		t.Fatal(err)
	}
	if got, err := store.Get(ctx, name); err != nil || len(got) > maxObjectBytes {
		t.Errorf("too large an object has come back with %d bytes: %v", len(got), err)
	}

	if err := store.Remove(ctx, name); err != nil {
		t.Fatal(err)
	}
	checkMissing()
}

// fakeS3 serves the four requests that s3Store makes, and checks no signature.
type fakeS3 struct {
	mu      sync.Mutex
	objects map[string][]byte
}

func (s *fakeS3) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	data, exists := s.objects[r.URL.Path]
	switch {
	case r.Method == http.MethodPut:
		s.objects[r.URL.Path], _ = io.ReadAll(r.Body) // A part would not compare equal.
	case r.Method == http.MethodDelete:
		delete(s.objects, r.URL.Path)
		w.WriteHeader(http.StatusNoContent)
	case exists:
		http.ServeContent(w, r, "", time.Now(), bytes.NewReader(data))
	default:
		http.Error(w, "<Error><Code>NoSuchKey</Code></Error>", http.StatusNotFound)
	}
}
