package registry

import (
	"bytes"
	"context"
	"encoding/hex"
	"fmt"
	"hash"
	"io"
	"net/http"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"ramet/internal/sys/errdefs"
)

// maxForeignURLs is how many of the other places that a manifest names for a blob are tried.
const maxForeignURLs = 4

// OpenBlob returns a blob's content, which it asks for at the first read. The reader gives io.EOF only if the digest is right.
func (c *Client) OpenBlob(ctx context.Context, blob v1.Descriptor) (io.ReadCloser, error) {
	hasher, err := v1.Hasher(blob.Digest.Algorithm)
	if err != nil || blob.Size < 0 {
		return nil, invalid("its manifest has a blob without a valid digest and size")
	}
	reader := &blobReader{ctx: ctx, client: c, blob: blob, urls: c.urlsOf(blob), hasher: hasher, retries: backoff{client: c}}
	if len(blob.Data) > 0 { // A manifest may have a small blob in it.
		reader.body = io.NopCloser(bytes.NewReader(blob.Data))
	}
	return reader, nil
}

func (c *Client) urlsOf(blob v1.Descriptor) []string {
	urls := []string{c.url("blobs", blob.Digest.String())}
	if c.options.IsMirror {
		return urls // A mirror's transport reaches hosts that an image's author must not choose.
	}
	for _, url := range blob.URLs {
		if strings.HasPrefix(url, "https://") && len(urls) <= maxForeignURLs {
			urls = append(urls, url)
		}
	}
	return urls
}

// blobReader goes on where a response has broken off. Each attempt begins at the registry,
// since a token or the URL of a redirect may have expired by then.
type blobReader struct {
	ctx    context.Context
	client *Client
	blob   v1.Descriptor
	// urls are the places that may have the blob. The first is the one in use.
	urls    []string
	hasher  hash.Hash
	offset  int64
	retries backoff
	// body is nil between attempts.
	body io.ReadCloser
}

func (r *blobReader) Read(p []byte) (int, error) {
	for r.offset < r.blob.Size {
		n, err := r.readOnce(p[:min(int64(len(p)), r.blob.Size-r.offset)])
		if n > 0 || err == nil {
			// An error that came with the data comes again with the next read.
			r.hasher.Write(p[:n])
			r.offset += int64(n)
			r.retries.failures = 0
			return n, nil
		}
		_ = r.Close() // The response has failed already.
		err = r.retries.wait(r.ctx, err)
		if errdefs.Is(err, errdefs.NotFound) && len(r.urls) > 1 {
			r.urls = r.urls[1:]
		} else if err != nil {
			return 0, err
		}
	}
	_ = r.Close() // The response has given all that was wanted.
	if sum := hex.EncodeToString(r.hasher.Sum(nil)); sum != r.blob.Digest.Hex {
		return 0, invalid("the blob %s has come with the digest %s", r.blob.Digest, sum)
	}
	return 0, io.EOF
}

func (r *blobReader) readOnce(p []byte) (int, error) {
	if r.body == nil {
		if err := r.open(); err != nil {
			return 0, err
		}
	}
	n, err := r.body.Read(p)
	return n, r.explainEnd(err)
}

// explainEnd is for a read that expects more. Behind a proxy, a response that was cut off can look whole.
func (r *blobReader) explainEnd(err error) error {
	if err != io.EOF {
		return err
	}
	return &transientError{cause: fmt.Errorf("%s has sent only %d of a blob's %d bytes", r.client.host(), r.offset, r.blob.Size)}
}

func (r *blobReader) open() error {
	// A long hold is that of a quota of pulls, which does not cover the blobs of a pull that has begun.
	if hold := r.client.throttle.hold(); hold <= maxWait {
		if err := sleep(r.ctx, hold); err != nil {
			return err
		}
	}
	header := make(http.Header)
	if r.offset > 0 {
		header.Set("Range", fmt.Sprintf("bytes=%d-", r.offset))
	}
	response, err := r.client.send(r.ctx, http.MethodGet, r.urls[0], header)
	if err != nil {
		return err
	}
	r.body = response.Body
	start, found := startOf(response)
	if !found || start > r.offset {
		return invalid("%s answers a request from byte %d with the range %.50q", r.client.host(), r.offset, response.Header.Get("Content-Range"))
	}
	// A registry may ignore the range, and begin anew.
	_, err = io.CopyN(io.Discard, r.body, r.offset-start)
	return r.explainEnd(err)
}

// startOf returns the offset in the blob at which a response begins.
func startOf(response *http.Response) (start int64, found bool) {
	if response.StatusCode == http.StatusOK {
		return 0, true
	}
	_, err := fmt.Sscanf(response.Header.Get("Content-Range"), "bytes %d-", &start)
	return start, err == nil && start >= 0
}

func (r *blobReader) Close() error {
	body := r.body
	if body == nil {
		return nil
	}
	r.body = nil
	return body.Close()
}
