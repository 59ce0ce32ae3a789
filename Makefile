SHELL := bash
.SHELLFLAGS := -euo pipefail -c

# Tests also wait for servers, so it takes several at once to keep two cores busy. More than
# this only adds idle control planes, which cost CPU too. `make lint` vets.
TEST_FLAGS ?= -p 3 -parallel 8 -vet=off -timeout 30m
# The longest packages start first, so that none ends up running alone.
PACKAGES ?= ./test ./cmd/... ./member ./doctor ./rbac ./invite ./controller ./...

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

.PHONY: test test-long test-race test-oldest test-newest lint bench dist image

# The compiler, the linker and the tests spend much of their time collecting garbage.
test test-long test-race test-newest: export GOGC ?= 400

# The packages whose tests hold this text.
having = $(sort $(dir $(shell grep -rlF --include='*_test.go' '$(1)' .)))

test:
	@$(WITH_TOOLS) set -x; go test $(TEST_FLAGS) $(PACKAGES)

# Releases, large fleets and exhaustive searches.
test-long:
	@$(WITH_TOOLS) set -x; LONG_TESTS=true go test $(TEST_FLAGS) -run '^TestLong' ./test $(call having,tu.Long)

# The unit tests, and on real servers the code that watches or makes requests in parallel.
test-race:
	@$(WITH_TOOLS) set -x; MARKED_TESTS=concurrent go test -race $(TEST_FLAGS) -short $(PACKAGES)

# What depends on the server's version: admission policies, defaulting, server-side apply,
# the server's flags and the wording of its errors. Karmada 1.12 ships Kubernetes 1.31.
test-oldest:
	MARKED_TESTS=versioned $(MAKE) test KUBERNETES=1.31.4 PACKAGES='-short $(call having,tu.Versioned)'

lint:
	go build ./...
	go vet ./...
	go mod tidy -diff
	@tools=$$(hack/tools.sh golangci-lint); set -x; "$$tools/golangci-lint" run ./...

test-newest:
	TEST_FLAGS='$(TEST_FLAGS)' hack/newest.sh $(PACKAGES)

# The first line's benchmarks choose their own number of rounds.
bench:
	@$(WITH_TOOLS) set -x; \
	go test ./test ./invite -p 1 -run '^$$' -bench '$(BENCH)' -benchtime 1x -timeout 2h; \
	go test ./join ./doctor ./bootstraptest -p 1 -run '^$$' -bench '$(BENCH)' -benchtime 20x

dist:
	hack/dist.sh '$(DIST)' '$(VERSION)' $(PLATFORMS)

image:
	hack/image.sh '$(DIST)' '$(VERSION)' $(ARCHES)
