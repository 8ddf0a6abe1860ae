package openshift

import "time"

// Expire makes the next Get read the cluster.
func (i *Images) Expire() { i.expires = time.Time{} }
