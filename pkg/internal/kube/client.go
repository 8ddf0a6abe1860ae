// Package kube reads, writes and mirrors API objects as JSON, one at a time.
//
// Generated clients and informers decode a whole list into one typed value.
// One object that does not fit its Go type then fails all the others, and
// memory grows with objects that psm has no interest in.
package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"path"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
)

// RequestTimeout outlasts the slowest admission webhook, 30 s, and keeps a hung request from holding a worker for good.
const RequestTimeout = 45 * time.Second

// Resource is a kind and its place in the API.
type Resource struct {
	Group, Version, Plural, Kind string
}

// TypeMeta is the header of an object of this kind.
func (r Resource) TypeMeta() metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: schema.GroupVersion{Group: r.Group, Version: r.Version}.String(), Kind: r.Kind}
}

func (r Resource) prefix() string {
	if r.Group == "" {
		return path.Join("/api", r.Version)
	}
	return path.Join("/apis", r.Group, r.Version)
}

// Object is a pointer to a struct that an API object decodes into. A struct
// that takes only some fields qualifies by embedding Metadata.
type Object[O any] interface {
	*O
	metav1.Object
	runtime.Object
}

// Metadata is any object without its body.
type Metadata = metav1.PartialObjectMetadata

// Client talks to one API server.
type Client struct {
	rest         *rest.RESTClient
	fieldManager string
}

// NewClient writes as fieldManager over httpClient.
func NewClient(config *rest.Config, httpClient *http.Client, fieldManager string) (*Client, error) {
	scheme := runtime.NewScheme()
	metav1.AddToGroupVersion(scheme, schema.GroupVersion{Version: "v1"})
	config = rest.CopyConfig(config)
	config.ContentConfig = rest.ContentConfig{
		ContentType:          runtime.ContentTypeJSON,
		NegotiatedSerializer: serializer.NewCodecFactory(scheme).WithoutConversion(),
	}
	client, err := rest.UnversionedRESTClientForConfigAndClient(config, httpClient)
	if err != nil {
		return nil, fmt.Errorf("create an API client: %w", err)
	}
	return &Client{rest: client, fieldManager: fieldManager}, nil
}

func (c *Client) request(verb string, r Resource, namespace string) *rest.Request {
	return c.rest.Verb(verb).AbsPath(r.prefix()).NamespaceIfScoped(namespace, namespace != "").Resource(r.Plural)
}

// send returns the body of a successful answer.
func send(ctx context.Context, request *rest.Request) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	result := request.Do(ctx)
	if err := result.Error(); err != nil {
		return nil, err
	}
	return result.Raw()
}

func receive[O any](ctx context.Context, request *rest.Request) (*O, error) {
	body, err := send(ctx, request)
	if err != nil {
		return nil, err
	}
	object := new(O)
	if err := json.Unmarshal(body, object); err != nil {
		return nil, fmt.Errorf("decode the answer from %s: %w", request.URL().Path, err)
	}
	return object, nil
}

// Get reads an object live. It returns nil, and no error, only when the server says that this very object does not exist.
func Get[O any](ctx context.Context, c *Client, r Resource, namespace, name string) (*O, error) {
	request := c.request(http.MethodGet, r, namespace).Name(name)
	object, err := receive[O](ctx, acceptFor[O](request, "PartialObjectMetadata"))
	// A server or proxy that does not know the path answers 404 too, but does not name the object.
	if status, ok := err.(*apierrors.StatusError); ok && apierrors.IsNotFound(err) && !apierrors.IsUnexpectedServerError(err) { //nolint:errorlint // not wrapped
		if details := status.ErrStatus.Details; details != nil && details.Name == name {
			return nil, nil
		}
	}
	return object, err
}

// acceptFor has the server leave out the bodies when only metadata would be decoded.
func acceptFor[O any](request *rest.Request, as string) *rest.Request {
	if _, metadataOnly := any(new(O)).(*Metadata); metadataOnly {
		return request.SetHeader("Accept", "application/json;as="+as+";g=meta.k8s.io;v=v1,application/json")
	}
	return request
}

// Create stores a new object and returns it as stored.
func Create[O any, P Object[O]](ctx context.Context, c *Client, r Resource, object P) (*O, error) {
	return write[O](ctx, c, c.request(http.MethodPost, r, object.GetNamespace()), object)
}

// Update replaces an object, unconditionally if it has no resourceVersion.
func Update[O any, P Object[O]](ctx context.Context, c *Client, r Resource, object P) (*O, error) {
	return write[O](ctx, c, c.request(http.MethodPut, r, object.GetNamespace()).Name(object.GetName()), object)
}

func write[O any](ctx context.Context, c *Client, request *rest.Request, object *O) (*O, error) {
	body, err := json.Marshal(object)
	if err != nil {
		return nil, fmt.Errorf("encode the request to %s: %w", request.URL().Path, err)
	}
	request.Param("fieldManager", c.fieldManager).SetHeader("Content-Type", runtime.ContentTypeJSON)
	return receive[O](ctx, request.Body(body))
}

// Delete removes an object if it is still exactly the one that was seen, by UID and resourceVersion.
func (c *Client) Delete(ctx context.Context, r Resource, seen metav1.Object) error {
	body, err := json.Marshal(metav1.DeleteOptions{
		TypeMeta:      metav1.TypeMeta{APIVersion: "v1", Kind: "DeleteOptions"},
		Preconditions: &metav1.Preconditions{UID: new(seen.GetUID()), ResourceVersion: new(seen.GetResourceVersion())},
	})
	if err != nil {
		return fmt.Errorf("encode the deletion of %s %s: %w", r.Kind, seen.GetName(), err)
	}
	request := c.request(http.MethodDelete, r, seen.GetNamespace()).Name(seen.GetName())
	_, err = send(ctx, request.SetHeader("Content-Type", runtime.ContentTypeJSON).Body(body))
	return err
}

// Discover lists what one group version serves. It asks about no other, so a broken aggregated API cannot fail it.
func (c *Client) Discover(ctx context.Context, gv schema.GroupVersion) (*metav1.APIResourceList, error) {
	for _, segment := range []string{gv.Group, gv.Version} {
		if len(rest.IsValidPathSegmentName(segment)) > 0 || gv.Version == "" {
			return nil, apierrors.NewNotFound(schema.GroupResource{}, gv.String())
		}
	}
	return receive[metav1.APIResourceList](ctx, c.rest.Get().AbsPath(Resource{Group: gv.Group, Version: gv.Version}.prefix()))
}
