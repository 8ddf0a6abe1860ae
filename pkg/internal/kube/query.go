package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
)

const pageSize = 500

// Query selects objects of one kind, to be decoded as O.
type Query[O any, P Object[O]] struct {
	client   *Client
	resource Resource
	scope    Scope
}

// Scope narrows a Query on the server. An empty Namespace means all.
type Scope struct{ Namespace, Labels, Fields string }

// Named is the scope of one object.
func Named(namespace, name string) Scope {
	return Scope{Namespace: namespace, Fields: "metadata.name=" + name}
}

// Select makes a Query.
func Select[O any, P Object[O]](c *Client, r Resource, scope Scope) Query[O, P] {
	return Query[O, P]{client: c, resource: r, scope: scope}
}

func (q Query[O, P]) request() *rest.Request {
	request := q.client.request(http.MethodGet, q.resource, q.scope.Namespace)
	if q.scope.Labels != "" {
		request.Param("labelSelector", q.scope.Labels)
	}
	if q.scope.Fields != "" {
		request.Param("fieldSelector", q.scope.Fields)
	}
	return request
}

// All reads every object live.
func (q Query[O, P]) All(ctx context.Context) ([]P, error) {
	var all []P
	_, err := q.List(ctx, func(object P) { all = append(all, object) })
	return all, err
}

// List reads live, and holds one object at a time. It returns the resourceVersion to watch from.
func (q Query[O, P]) List(ctx context.Context, visit func(P)) (string, error) {
	request := q.request()
	for {
		meta, err := q.page(ctx, request, pageSize, visit)
		if err != nil || meta.Continue == "" {
			return meta.ResourceVersion, err
		}
		request = q.request().Param("continue", meta.Continue)
	}
}

// Now returns a resourceVersion to watch from, without listing.
func (q Query[O, P]) Now(ctx context.Context) (string, error) {
	meta, err := q.page(ctx, q.client.request(http.MethodGet, q.resource, q.scope.Namespace), 1, func(P) {})
	return meta.ResourceVersion, err
}

func (q Query[O, P]) page(ctx context.Context, request *rest.Request, limit int, visit func(P)) (metav1.ListMeta, error) {
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	var meta metav1.ListMeta
	body, err := acceptFor[O](request, "PartialObjectMetadataList").Param("limit", strconv.Itoa(limit)).Stream(ctx)
	if err != nil {
		return meta, err
	}
	defer body.Close()
	decoder := json.NewDecoder(body)
	err = eachMember(decoder, func() error {
		key, err := decoder.Token()
		switch {
		case err != nil:
			return err
		case key == "metadata":
			return decoder.Decode(&meta)
		case key == "items":
			return eachMember(decoder, func() error {
				object := P(new(O))
				if err := decoder.Decode(object); err != nil {
					return err
				}
				visit(object)
				return nil
			})
		}
		return decoder.Decode(new(json.RawMessage))
	})
	if err != nil {
		return meta, fmt.Errorf("read the list of %s: %w", q.resource.Plural, err)
	}
	return meta, nil
}

// eachMember calls member until the JSON object or array that comes next is used up.
func eachMember(decoder *json.Decoder, member func() error) error {
	if opening, err := decoder.Token(); err != nil || opening == nil {
		return err
	}
	for decoder.More() {
		if err := member(); err != nil {
			return err
		}
	}
	_, err := decoder.Token()
	return err
}

// Watch follows changes from the resourceVersion in options.
func (q Query[O, P]) Watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	request := acceptFor[O](q.request(), "PartialObjectMetadata").
		Param("watch", "true").Param("allowWatchBookmarks", "true").Param("resourceVersion", options.ResourceVersion)
	if options.TimeoutSeconds != nil {
		request.Param("timeoutSeconds", strconv.FormatInt(*options.TimeoutSeconds, 10))
	}
	body, err := request.Stream(ctx)
	if err != nil {
		return nil, err
	}
	reporter := apierrors.NewClientErrorReporter(http.StatusInternalServerError, http.MethodGet, "ClientWatchDecoding")
	return watch.NewStreamWatcherWithLogger(quiet(ctx), &eventDecoder[O, P]{body, json.NewDecoder(body)}, reporter), nil
}

type eventDecoder[O any, P Object[O]] struct {
	body    io.Closer
	decoder *json.Decoder
}

func (d *eventDecoder[O, P]) Decode() (watch.EventType, runtime.Object, error) {
	var event struct {
		Type   watch.EventType `json:"type"`
		Object json.RawMessage `json:"object"`
	}
	if err := d.decoder.Decode(&event); err != nil {
		return "", nil, err
	}
	var object runtime.Object = P(new(O))
	if event.Type == watch.Error {
		object = &metav1.Status{}
	}
	return event.Type, object, json.Unmarshal(event.Object, object)
}

func (d *eventDecoder[O, P]) Close() { _ = d.body.Close() }

// Sleep waits for d, and returns false if ctx ends first.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
