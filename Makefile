SHELL := bash
.SHELLFLAGS := -euo pipefail -c

# A control plane takes most of a core, so two packages run at a time.
TEST_FLAGS ?= -race -p 2 -timeout 40m
PACKAGES ?= ./...

# KUBERNETES=1.31.4 tests on exactly that version.
ifdef KUBERNETES
WITH_TOOLS = tools=$$(hack/tools.sh kubernetes $(KUBERNETES)); export KUBEBUILDER_ASSETS=$$tools;
else
WITH_TOOLS = tools=$$(hack/tools.sh kubernetes); export PATH=$$PATH:$$tools;
endif

.PHONY: test lint

test:
	@$(WITH_TOOLS) set -x; go test $(TEST_FLAGS) $(PACKAGES)

lint:
	go build ./...
	go vet ./...
	go mod tidy -diff
	@tools=$$(hack/tools.sh golangci-lint); set -x; "$$tools/golangci-lint" run ./...
