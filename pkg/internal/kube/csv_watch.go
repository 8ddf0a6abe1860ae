package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	kjson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Watch decodes the events of CSVs itself. client-go goes through each event nine times to find its kind, and a repair would wait for that.
func (c *Client) Watch(ctx context.Context, list client.ObjectList, options ...client.ListOption) (watch.Interface, error) {
	if _, isCSVs := list.(*CSVList); !isCSVs {
		return c.WithWatch.Watch(ctx, list, options...)
	}
	selection := (&client.ListOptions{}).ApplyOptions(options)
	parameters := *selection.AsListOptions()
	parameters.Watch = true
	body, err := c.discovery.RESTClient().Get().AbsPath("/apis", v1alpha1.GroupName, v1alpha1.GroupVersion).
		NamespaceIfScoped(selection.Namespace, selection.Namespace != "").Resource("clusterserviceversions").
		SpecificallyVersionedParams(&parameters, metav1.ParameterCodec, metav1.SchemeGroupVersion).
		SetHeader("Accept", runtime.ContentTypeJSON).Stream(ctx)
	if err != nil {
		return nil, err
	}
	reporter := apierrors.NewClientErrorReporter(http.StatusInternalServerError, http.MethodGet, "ClientWatchDecoding")
	return watch.NewStreamWatcher(&csvEvents{body, json.NewDecoder(body)}, reporter), nil
}

// csvEvents is a watch.Decoder.
type csvEvents struct {
	body    io.Closer
	decoder *json.Decoder
}

func (e *csvEvents) Decode() (watch.EventType, runtime.Object, error) {
	var event struct {
		Type   watch.EventType `json:"type"`
		Object json.RawMessage `json:"object"`
	}
	if err := e.decoder.Decode(&event); err != nil {
		return "", nil, err
	}
	var object runtime.Object
	switch event.Type {
	case watch.Added, watch.Modified, watch.Deleted, watch.Bookmark:
		object = &CSV{}
	case watch.Error:
		object = &metav1.Status{}
	default:
		return "", nil, fmt.Errorf("a watch event has the unknown type %.40q", event.Type)
	}
	return event.Type, object, kjson.Unmarshal(event.Object, object)
}

func (e *csvEvents) Close() { _ = e.body.Close() }
