OPA           := .tools/opa@v1.22.4/opa
REGAL         := .tools/regal@v0.42.0/regal
GOLANGCI_LINT := .tools/golangci-lint@v2.15.0/golangci-lint
APIDIFF       := .tools/apidiff@v0.0.0-20261211212107-2c960c75c82f/apidiff
KUBERNETES    := .tools/kubernetes
NODE          := .tools/node/installed
OPENCODE      := .tools/opencode@1.19.5/opencode
OPENCODE2     := .tools/opencode2@2.2.5/opencode2
SEAWEEDFS     := .tools/seaweedfs/weed
GUEST         := .tools/guest
PLATFORMS     := linux-amd64 linux-arm64 darwin-amd64 darwin-arm64

# The tests start engines, so their binaries run as root. CI=true makes a missing tool a failure.
AS_ROOT := $(if $(filter 0,$(shell id -u)),,-exec 'sudo -E env "PATH=$(PATH)" GOFLAGS=-buildvcs=false GOCACHE=/root/.cache/go-build GOMODCACHE=$(shell go env GOMODCACHE)')
# With the same flags as the build, what is compiled once serves the checks and the tools too.
STATIC  := CGO_ENABLED=0 GOFLAGS="$$GOFLAGS -trimpath"
RUNNER  := remit-runner$(if $(filter linux,$(shell go env GOOS)),,-linux-$(shell go env GOARCH))

.PHONY: build runners dist image opencode demo test test-platforms lint apidiff bench chaos fuzz clean

build: ## Build bin/remit and its runner
	CGO_ENABLED=0 go build -trimpath -o bin/remit ./cmd/remit
	CGO_ENABLED=0 GOOS=linux go build -trimpath -o bin/$(RUNNER) ./cmd/remit-runner

runners: build ## Also build the runners that the broker offers to devices of other kinds
	for platform in $(filter-out linux-$(shell go env GOARCH),$(PLATFORMS)); do \
		CGO_ENABLED=0 GOOS=$${platform%-*} GOARCH=$${platform#*-} go build -trimpath -o bin/remit-runner-$$platform ./cmd/remit-runner || exit; \
	done

dist: ## Build archives, .debs and their checksums into dist
	scripts/dist dist

image: ## Build the broker's image into dist/remit-image.tar, named IMAGE or remit:local
	GOOS=linux $(MAKE) runners
	scripts/image bin dist/remit-image.tar $(IMAGE)

opencode: $(OPENCODE) ## Install OpenCode for examples/opencode

demo: build ## Show a command, refusals, a connector and the audit trail
	@scripts/setup demo
	@scripts/demo

test: $(OPA) $(REGAL) $(KUBERNETES) ## Run every test, on real engines, with the race detector
	@scripts/setup test
	@$(MAKE) --silent $(OPENCODE) $(OPENCODE2) $(NODE) $(SEAWEEDFS)
	@scripts/release build
	$(OPA) test rego/remit examples/policy
	$(OPA) test examples/cookbook
	scripts/test $(AS_ROOT)

test-platforms: ## Run the .deb on cgroup v2 with each engine, in an emulated Debian 13; ONLY picks some set-ups
	@scripts/setup platforms
	@$(MAKE) --silent $(GUEST) $(OPENCODE)
	go test -tags platforms -timeout 0 -count 1 -v -run 'TestPlatforms/$(value ONLY)' ./integration/platforms -opencode $(CURDIR)/$(OPENCODE)

lint: apidiff $(OPA) $(REGAL) $(GOLANGCI_LINT) ## Check the Go and the Rego
	go mod tidy -diff
	$(STATIC) go vet -tags platforms ./...
	$(STATIC) GOOS=darwin GOARCH=arm64 go vet ./cmd/... ./internal/runner/process ./internal/runner ./internal/runner/daemon
	$(STATIC) $(GOLANGCI_LINT) run
	$(OPA) check --strict --schema rego/schemas rego/remit examples/policy examples/cookbook
	$(REGAL) lint rego/remit examples/policy examples/cookbook

apidiff: $(APIDIFF) ## Check that the exported Go API keeps all that was released
	scripts/release api $(APIDIFF)

bench: ## Measure all that docs/reference/performance.md shows, or those that match BENCH, each beside a peer
	@scripts/setup bench
	@$(MAKE) --silent $(NODE)
	CI=true go test $(AS_ROOT) -timeout 2h -run '^$$' -bench '$(or $(value BENCH),.)' -benchtime 15x -p 1 ./integration ./internal/decide/review ./internal/runner/snapshot

chaos: ## Kill things at random beneath a workload, and check what it did: FAULTS times, by SEED
	@scripts/setup test
	@$(MAKE) --silent $(SEAWEEDFS) $(KUBERNETES)
	CI=true go test $(AS_ROOT) -timeout 3h -count 1 -v -run '^TestChaos|^TestKubernetesFilesLast' ./integration \
		-args -faults $(or $(FAULTS),1000) -seed $(or $(SEED),1) -pod-cycles 100

fuzz: ## Fuzz each parser, for FUZZTIME
	scripts/fuzz $(or $(FUZZTIME),30s)

clean: ## Remove the programs and the tools
	rm -rf bin dist .tools

$(KUBERNETES): scripts/kubernetes
	@scripts/kubernetes $@

$(SEAWEEDFS): scripts/seaweedfs
	@scripts/seaweedfs $@

$(GUEST): scripts/guest
	@scripts/guest $@

$(NODE): integration/testdata/node/package.json
	@scripts/node $(@D)

# The program is in a package for each platform. The baseline build needs no AVX2.
$(OPENCODE):  PACKAGE := opencode
$(OPENCODE2): PACKAGE := @opencode/cli
$(OPENCODE) $(OPENCODE2):
	@echo "Installing $(notdir $(@D)) into .tools"
	mkdir -p $(@D) && cd $(@D) && \
		archive=$$(npm pack --silent $(PACKAGE)-linux-$(if $(filter arm64,$(shell go env GOARCH)),arm64,x64-baseline)@$(lastword $(subst @, ,$(@D)))) && \
		tar -xmzf $$archive package/bin/opencode && mv package/bin/opencode $(@F) && rm -r $$archive package

$(OPA):           PACKAGE := github.com/open-policy-agent/opa
$(REGAL):         PACKAGE := github.com/open-policy-agent/regal
$(GOLANGCI_LINT): PACKAGE := github.com/golangci/golangci-lint/v2/cmd/golangci-lint
$(APIDIFF):       PACKAGE := golang.org/x/exp/cmd/apidiff
$(OPA) $(REGAL) $(GOLANGCI_LINT) $(APIDIFF):
	@echo "Building $(notdir $(@D)) into .tools"
	$(STATIC) GOBIN=$(CURDIR)/$(@D) go install $(PACKAGE)@$(lastword $(subst @, ,$(@D)))
