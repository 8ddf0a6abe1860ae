VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
# IMAGE is where `make image` pushes. Without it, the image goes to a tarball in DIST.
IMAGE ?=
ARCH ?= $(shell go env GOARCH)
DIST ?= dist
PLATFORMS ?= linux-amd64 linux-arm64 darwin-amd64 darwin-arm64
SEEDS ?= 1,2,3,4,5
BENCH ?= .
COUNT ?= 1
# OLM is the olm-operator that `make test-olm` runs, and RUN picks among the tests.
OLM ?=
RUN ?= .

# grpcnotrace drops gRPC's debug pages. Their templates call methods by name,
# which stops the linker from dropping any exported method at all.
BUILD = CGO_ENABLED=0 go build -trimpath -tags grpcnotrace \
	-ldflags '-s -w -X github.com/psm-project/psm/pkg/cli.version=$(VERSION)'
RELEASE = go -C cmd/release run . -root '$(CURDIR)' -out '$(abspath $(DIST))' -version '$(VERSION)'
WITH_BUILT = PSM_BINARY='$(CURDIR)/bin/psm'

.PHONY: build demo playground test test-olm lint soak bench image dist generate clean FORCE

build:
	$(BUILD) -o bin/psm ./cmd/psm

bin/%/psm: FORCE
	GOOS=$(word 1,$(subst -, ,$*)) GOARCH=$(word 2,$(subst -, ,$*)) $(BUILD) -o $@ ./cmd/psm

bin/demo: build
	go build -o bin/demo ./test/demo

demo: bin/demo
	@$(WITH_BUILT) bin/demo

playground: bin/demo
	@$(WITH_BUILT) bin/demo -playground

# One package at a time, as several start control planes. Their tests mostly wait, so four share the cores.
test:
	go test -race -p 1 -parallel 4 -timeout 30m ./...
	go -C cmd/release test -timeout 30m ./...

# olm-operator listens on every address, so the tests get a network namespace that has only loopback.
# The first run, of no test, downloads the control plane while there is a network.
test-olm:
	@test -f '$(OLM)' -a -x '$(OLM)' || { echo "Set OLM to the path of an olm-operator: make test-olm OLM=path/to/olm." \
		"It is ./cmd/olm of github.com/operator-framework/operator-lifecycle-manager."; exit 1; }
	@unshare --net --map-root-user ip link set lo up || { echo "make test-olm needs Linux, unshare, ip, and the right to create a user namespace."; exit 1; }
	$(MAKE) build
	go test -c -o bin/scenario.test ./test/scenario
	bin/scenario.test -test.run '^$$'
	$(WITH_BUILT) PSM_OLM='$(abspath $(OLM))' unshare --net --map-root-user \
		sh -c 'ip link set lo up && exec "$$@"' sh bin/scenario.test -test.v -test.parallel 4 -test.timeout 30m -test.run '$(RUN)'

lint:
	@unformatted=$$(gofmt -l .); test -z "$$unformatted" || { echo "run gofmt -w on: $$unformatted"; exit 1; }
	go vet ./...
	golangci-lint run
	cd cmd/release && go vet ./... && golangci-lint run

soak: build
	$(WITH_BUILT) go test -v -count 1 -timeout 2h ./test/soak -soak.seeds $(SEEDS) -soak.operations 2000

bench: build
	$(WITH_BUILT) go test -p 1 -run '^$$' -timeout 2h -bench '$(BENCH)' -count $(COUNT) -benchtime 1x ./test/bench
	go test -run '^$$' -bench '$(BENCH)' -count $(COUNT) ./pkg/internal/dependency

image: bin/linux-$(ARCH)/psm
	$(RELEASE) -push '$(IMAGE)' image linux-$(ARCH)

dist: $(PLATFORMS:%=bin/%/psm)
	$(RELEASE) archives $(PLATFORMS)

generate:
	go generate ./...

clean:
	rm -rf bin dist
