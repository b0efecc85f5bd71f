package remote

import (
	"bytes"
	"io"
	"net/http"
	"sync"
	"time"
)

// Bucket answers S3's calls on single objects from memory, and checks no signature.
// A real object store on the measured host would take its CPUs from the server.
type Bucket struct{ objects sync.Map }

func (b *Bucket) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	key := request.URL.Path
	switch request.Method {
	case http.MethodPut:
		object, err := io.ReadAll(request.Body)
		if err != nil {
			w.WriteHeader(http.StatusBadRequest)
			return
		}
		b.objects.Store(key, object)
	case http.MethodDelete:
		b.objects.Delete(key)
		w.WriteHeader(http.StatusNoContent)
	default:
		object, isFound := b.objects.Load(key)
		if !isFound {
			w.WriteHeader(http.StatusNotFound)
			return
		}
		w.Header().Set("Content-Type", "application/octet-stream")
		http.ServeContent(w, request, "", time.Now(), bytes.NewReader(object.([]byte)))
	}
}
