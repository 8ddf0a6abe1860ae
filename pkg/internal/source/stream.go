package source

import (
	"io"
	"os"
	"sync"
	"sync/atomic"

	"github.com/psm-project/psm/pkg/internal/bundle"
)

// stream is standard input or a pipe. Such a read cannot be interrupted, so nothing waits for its goroutine to end.
type stream struct {
	open    func() (io.ReadCloser, error)
	started sync.Once
	// file is nil until the stream has ended.
	file atomic.Pointer[file]
}

func newPipe(path string) *stream {
	return &stream{open: func() (io.ReadCloser, error) { return os.Open(path) }}
}

func (s *stream) start(name, namespace string, done func()) {
	s.started.Do(func() {
		go func() {
			data, err := s.readAll()
			if err != nil {
				s.file.Store(&file{err: bundle.Unreadable(name, err)})
			} else {
				s.file.Store(parse(name, data, namespace))
			}
			done()
		}()
	})
}

func (s *stream) readAll() ([]byte, error) {
	r, err := s.open()
	if err != nil {
		return nil, err
	}
	defer r.Close()
	return readLimited(r, 0)
}
