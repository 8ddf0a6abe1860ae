package image

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"time"
)

// stallTimeout is how long a registry may send nothing.
const stallTimeout = 30 * time.Second

// stallTransport ends a download that makes no progress. http.Transport limits only the wait for the headers.
type stallTransport struct {
	next    http.RoundTripper
	timeout time.Duration
}

func (t stallTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancel(request.Context())
	response, err := t.next.RoundTrip(request.WithContext(ctx))
	if err != nil {
		cancel()
		return nil, err
	}
	response.Body = &stallBody{ReadCloser: response.Body, cancel: cancel, timeout: t.timeout}
	return response, nil
}

type stallBody struct {
	io.ReadCloser
	cancel  context.CancelFunc
	timeout time.Duration
	// stalled is kept, because a buffered reader may drop the first error that it meets.
	stalled error
}

// Read counts only the time that it waits, so a slow caller is no stall.
func (b *stallBody) Read(p []byte) (int, error) {
	if b.stalled != nil {
		return 0, b.stalled
	}
	timer := time.AfterFunc(b.timeout, b.cancel)
	n, err := b.ReadCloser.Read(p)
	if !timer.Stop() {
		b.stalled = fmt.Errorf("the download made no progress for %s", b.timeout)
		return n, b.stalled
	}
	return n, err
}

func (b *stallBody) Close() error {
	defer b.cancel()
	return b.ReadCloser.Close()
}
