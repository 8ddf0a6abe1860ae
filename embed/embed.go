// Package embed holds the manifest that is compiled into psm.
package embed

import _ "embed" // for the go:embed directive

// PackageServer is the ClusterServiceVersion of OLM's package server, before
// it is given an image and shaped to a cluster.
//
//go:embed packageserver.clusterserviceversion.yaml
var PackageServer string
