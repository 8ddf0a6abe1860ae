package source

import (
	"io"
	"os"
	"sync"
	"sync/atomic"
)

// stream is standard input or a pipe. It is read once, by a goroutine that nothing waits for, since such a read cannot be interrupted.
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
				s.file.Store(&file{err: unreadable(name, err)})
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
