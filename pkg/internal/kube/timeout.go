package kube

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// RequestTimeout keeps a hung request from blocking a worker. It exceeds the 30 s that an admission webhook may take.
const RequestTimeout = 45 * time.Second

// timeoutTransport replaces rest.Config's Timeout, which would end every watch too.
type timeoutTransport struct {
	next    http.RoundTripper
	timeout time.Duration
}

func (t *timeoutTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancelCause(request.Context())
	timer := time.AfterFunc(t.timeout, func() { cancel(fmt.Errorf("the API server has not answered within %s", t.timeout)) })
	end := func() {
		timer.Stop()
		cancel(nil)
	}
	response, err := t.next.RoundTrip(request.WithContext(ctx))
	if err != nil {
		end()
		return nil, err
	}
	if request.URL.Query().Has("watch") {
		timer.Stop()
	}
	response.Body = &closeNotifier{response.Body, end}
	return response, nil
}

// WrappedRoundTripper lets client-go reach the connections underneath.
func (t *timeoutTransport) WrappedRoundTripper() http.RoundTripper { return t.next }

type closeNotifier struct {
	io.ReadCloser
	closed func()
}

func (c *closeNotifier) Close() error {
	defer c.closed()
	return c.ReadCloser.Close()
}

// IsUnreachable reports whether a request got no answer at all, so that sending others is pointless.
func IsUnreachable(err error) bool {
	_, unanswered := errors.AsType[*url.Error](err)
	return unanswered
}

// IsTransient reports whether the same request may succeed later.
func IsTransient(err error) bool {
	status, answered := errors.AsType[*apierrors.StatusError](err)
	return IsUnreachable(err) || apierrors.IsTooManyRequests(err) || (answered && status.ErrStatus.Code >= http.StatusInternalServerError)
}
