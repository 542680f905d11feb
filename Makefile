# Every target builds with these settings, so that Kubernetes is compiled only once.
export CGO_ENABLED := 0
export GOFLAGS := $(shell go env GOFLAGS) -trimpath

MODULES := . envtestgc envtestmgr test examples
OLD_SERVERS ?= 1.29.4 1.31.4 1.34.3
BENCH ?= .
SEED ?= 1

export TEST_ASSET_ENVTEST_GC := $(CURDIR)/bin/envtest-gc
# A busy machine can need more than envtest's 20 s.
export KUBEBUILDER_CONTROLPLANE_START_TIMEOUT ?= 2m
# Prefixes for a command that needs a control plane, and a controller manager too.
WITH_ASSETS = KUBEBUILDER_ASSETS=$${KUBEBUILDER_ASSETS:-$$(hack/control-plane.sh)} && export KUBEBUILDER_ASSETS &&
WITH_MANAGER = $(WITH_ASSETS) manager=$$(hack/control-plane.sh kube-controller-manager) && \
	export TEST_ASSET_KUBE_CONTROLLER_MANAGER="$$manager/kube-controller-manager" &&
WITH_SCHEDULER = scheduler=$$(hack/control-plane.sh kube-scheduler) && export TEST_ASSET_KUBE_SCHEDULER="$$scheduler/kube-scheduler" &&
GO_TEST = test -count=1 -timeout=60m
# envtestmgr pins the oldest controller-runtime, and the module "test" the newest. The audit
# meets the newest in the example operator, and in "make stress".
MANAGER = github.com/envtest-gc/envtest-gc/envtestmgr
NEWEST_MANAGER_TEST = go -C test $(GO_TEST) $(MANAGER)

.PHONY: help build demo test integration stress compare mutation conformance race versions bench typecheck lint docs

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z]+:.*## / { printf "%-12s %s\n", $$1, $$2 }' Makefile

build: ## Build bin/envtest-gc
	go build $(BUILD_FLAGS) -o "$(TEST_ASSET_ENVTEST_GC)" ./cmd/envtest-gc

demo: build ## Delete an owner in the foreground, without the sidecar and then with it
	@$(WITH_ASSETS) go -C examples run ./demo

test: build ## Run all tests
	@$(WITH_ASSETS) for module in $(MODULES); do go -C $$module $(GO_TEST) $(TEST_FLAGS) ./... || exit; done
	@$(WITH_ASSETS) $(NEWEST_MANAGER_TEST) $(MANAGER)/internal/... $(TEST_FLAGS)

integration: build ## Run the integration tests alone, on the server in KUBEBUILDER_ASSETS if that is set
	@$(WITH_ASSETS) go -C test $(GO_TEST) ./integration -seed=$(SEED) $(TEST_FLAGS)

stress: ## Run the races, the random graphs and scripts, the CRD churn, the parallel suites and the audits at full size
	@$(MAKE) integration TEST_FLAGS="-long -v -run='Races|RandomGraph|RandomScopes|RandomCascades|ComesAndGoes|SideBySide|WithoutContainers'"
	@$(WITH_ASSETS) go -C test $(GO_TEST) ./delivery -run=WarmCluster -seed=$(SEED) -rounds=200
	@$(WITH_ASSETS) $(NEWEST_MANAGER_TEST) -timeout=3h -run=RandomScript -seed=$(SEED) -settles=20000
	@$(WITH_ASSETS) $(NEWEST_MANAGER_TEST)/audit -audits=20

compare: build ## Apply random scripts to a real kube-controller-manager and a real kube-scheduler too, and compare
	@$(WITH_MANAGER) $(WITH_SCHEDULER) go -C test $(GO_TEST) -tags=compare ./integration -seed=$(SEED) -long -run='RealControllerManager|RealScheduler'

mutation: build ## Check that the races and the random tests fail without catching up, or without any wait for a manager
	@overlay=$$(hack/mutant.sh nocatchup) && $(MAKE) build BUILD_FLAGS="-overlay=$$overlay" TEST_ASSET_ENVTEST_GC="$(CURDIR)/bin/nocatchup"
	@$(WITH_MANAGER) TEST_ASSET_ENVTEST_GC="$(CURDIR)/bin/nocatchup" hack/expect-failures.sh \
		TestRacesWhenTheChildsWatchNeverDelivers TestRacesWhenTheSidecarStartsInTheMiddle TestRacesForAGrandchild \
		TestNothingChangesAfterOneSettleOfARandomGraph TestRandomScriptsEndAsUnderARealControllerManager
	@$(WITH_ASSETS) hack/expect-early-returns.sh

conformance: build ## Run upstream's e2e specs of the garbage collector and of namespaces
	@$(WITH_ASSETS) go -C test $(GO_TEST) -tags=conformance ./conformance -v -ginkgo.no-color

race: ## Run all tests, and the binary, under the race detector (needs a C compiler)
	@GORACE=atexit_sleep_ms=0 $(MAKE) test CGO_ENABLED=1 BUILD_FLAGS=-race TEST_FLAGS=-race TEST_ASSET_ENVTEST_GC="$(CURDIR)/bin/race/envtest-gc"

versions: ## Run the integration tests on older servers (needs micromamba)
	@for version in $(OLD_SERVERS); do \
		echo "Kubernetes $$version" && assets=$$(hack/old-server.sh $$version) && KUBEBUILDER_ASSETS=$$assets $(MAKE) integration || exit; \
	done

bench: build ## Measure the sidecar beside a real kube-controller-manager; BENCH selects benchmarks
	@$(WITH_MANAGER) go -C test $(GO_TEST) ./bench -run='^$$' -bench='$(BENCH)' -benchtime=1x -v
	@$(WITH_ASSETS) go -C examples $(GO_TEST) ./operator/internal/controller -run='^$$' -bench='$(BENCH)' -benchtime=1x

typecheck: ## Compile every module, and the code that differs between systems for each
	@for module in $(MODULES); do go -C $$module build ./... || exit; done
	@hack/check-systems.sh

lint: ## Run golangci-lint, from PATH, on every module, and actionlint on the workflows
	actionlint
	@for module in $(MODULES); do (cd $$module && golangci-lint run ./...) || exit; done

docs: ## Generate the command reference
	go run ./hack/commandref > docs/commands.md
