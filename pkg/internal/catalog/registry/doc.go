// Package registry is generated from registry.proto by `make generate`.
package registry

//go:generate go run github.com/bufbuild/buf/cmd/buf@v1.75.0 generate
