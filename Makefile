SHELL := bash
.SHELLFLAGS := -euo pipefail -c

# A control plane takes most of a core, so two packages run at a time.
TEST_FLAGS ?= -race -p 2 -timeout 60m
# The longest package starts first, so that it does not end up running alone.
PACKAGES ?= ./test ./...

# KUBERNETES=1.31.4 tests on exactly that version.
ifdef KUBERNETES
WITH_TOOLS = tools=$$(hack/tools.sh kubernetes $(KUBERNETES)); export KUBEBUILDER_ASSETS=$$tools;
else
WITH_TOOLS = tools=$$(hack/tools.sh kubernetes); export PATH=$$PATH:$$tools;
endif

# The test of the image runs it under bubblewrap, which only Linux has.
ifeq ($(shell uname -s),Linux)
WITH_TOOLS += tools=$$(hack/tools.sh bubblewrap); export PATH=$$PATH:$$tools;
endif

VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
ARCHES ?= amd64 arm64
DIST ?= dist
BENCH ?= .

.PHONY: test test-newest lint bench dist image

test:
	@$(WITH_TOOLS) set -x; go test $(TEST_FLAGS) $(PACKAGES)

lint:
	go build ./...
	go vet ./...
	go mod tidy -diff
	@tools=$$(hack/tools.sh golangci-lint); set -x; "$$tools/golangci-lint" run ./...

test-newest:
	hack/newest.sh $(PACKAGES)

# The first line's benchmarks choose their own number of rounds.
bench:
	@$(WITH_TOOLS) set -x; \
	go test ./test ./invite -p 1 -run '^$$' -bench '$(BENCH)' -benchtime 1x -timeout 2h; \
	go test ./join ./doctor ./bootstraptest -p 1 -run '^$$' -bench '$(BENCH)' -benchtime 20x

dist:
	hack/dist.sh '$(DIST)' '$(VERSION)' $(PLATFORMS)

image:
	hack/image.sh '$(DIST)' '$(VERSION)' $(ARCHES)
