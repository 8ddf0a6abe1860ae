package controller_test

import (
	_ "embed"
	"log"

	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/psm-project/psm/pkg/component"
	"github.com/psm-project/psm/pkg/controller"
)

//go:embed testdata/widget.yaml
var widgetCSV []byte

// An operator embeds its own CSV, and has its manager enforce it.
func Example() {
	mgr, err := ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{})
	if err != nil {
		log.Fatal(err)
	}
	widget, err := component.Parse("widget.yaml", widgetCSV, component.WithImage("widget", "manager", "registry.example/widget:2"))
	if err != nil {
		log.Fatal(err)
	}
	if err := controller.Add(mgr, controller.Options{Namespace: "widgets", Instance: "widget", Manifests: []*component.Manifest{widget}}); err != nil {
		log.Fatal(err)
	}
	if err := mgr.Start(ctrl.SetupSignalHandler()); err != nil {
		log.Fatal(err)
	}
}
