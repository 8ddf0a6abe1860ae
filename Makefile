VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)

# grpcnotrace drops gRPC's debug pages. Their templates call methods by name,
# which stops the linker from dropping any exported method at all.
BUILD = CGO_ENABLED=0 go build -trimpath -tags grpcnotrace \
	-ldflags '-s -w -X github.com/psm-project/psm/pkg/cli.version=$(VERSION)'

.PHONY: build demo playground test lint generate clean

build:
	$(BUILD) -o bin/psm ./cmd/psm

bin/demo: build
	CGO_ENABLED=0 go build -o bin/demo ./test/demo

demo: bin/demo
	@PSM_BINARY=bin/psm bin/demo

playground: bin/demo
	@PSM_BINARY=bin/psm bin/demo -playground

test:
	go test -race -timeout 45m ./...

lint:
	@unformatted=$$(gofmt -l .); test -z "$$unformatted" || { echo "run gofmt -w on: $$unformatted"; exit 1; }
	go vet ./...
	golangci-lint run

generate:
	go generate ./...

clean:
	rm -rf bin dist
