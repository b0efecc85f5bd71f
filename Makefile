# gVisor needs this toolchain. Go downloads it by itself.
export GOTOOLCHAIN := go1.27.3
export CGO_ENABLED := 0

PREFIX ?= /usr/local
SEED ?= 1
JOBS ?= 3
ACCEL ?= tcg
FUZZ_TIME ?= 30s
SOAK_LIMIT ?= 1h
CUTS ?= 200
GO_BUILD := go build -trimpath
LINT := .build/tools/golangci-lint
LINT_VERSION := v2.15.0
PYTHON_TOOLS := .build/tools/python/bin
ESLINT := .build/tools/node/node_modules/.bin/eslint
PLAYWRIGHT := .build/tools/browser/node_modules/playwright-core
WEED := .build/tools/seaweedfs/bin/weed
POSTGRES := .build/tools/postgresql/bin/postgres
OASDIFF := .build/tools/oasdiff
PACKAGES := .build/tools/packages
HELM := .build/tools/kubernetes/bin/helm
HOST := .build/vm/host/disk.ext4
WORKBENCH := .build/tools/workbench
VITE := .build/tools/vite/node_modules/vite
PROJECT := .build/tools/project.tar
REAL_PROJECTS := .build/tools/real-projects
STACK := .build/tools/stack
BUILDKIT := .build/tools/buildkit
CLIENTS := .build/tools/clients
FRAMEWORKS := .build/tools/frameworks
# The date pins what our pinned packages need. Raise it with any of them.
NPM_AS_OF := npm_config_before=2026-12-22
NPM_INSTALL := $(NPM_AS_OF) npm install --loglevel=error --no-fund --no-audit --no-update-notifier --prefix
PIP_INSTALL := install --quiet --disable-pip-version-check
NEED_MICROMAMBA := command -v micromamba >/dev/null || { echo "Please install micromamba, and try again" >&2; exit 1; }
CONDA_CREATE := $(NEED_MICROMAMBA); micromamba create --quiet --yes --override-channels --channel conda-forge --prefix
DRIVERS := internal/guest/agent/drivers
HOOKS := internal/guest/reseed/hooks
RUNTIME := internal/backend/runtime
RUNSC := .build/stock/runsc
AS_ROOT := $(if $(filter 0,$(shell id -u)),,sudo --preserve-env env "PATH=$$PATH")
GO_AS_ROOT := $(if $(AS_ROOT),-exec '$(AS_ROOT)')

.PHONY: build runtime template-tools demo check test-tools test-quick test soak release test-long test-power test-packages test-docker test-dockerfiles test-dist test-arm64 test-frameworks test-fleet test-k8s test-workbench test-vm test-microvm test-nested fuzz bench bench-fleet clean

build: runtime
	$(GO_BUILD) -ldflags=-s -o bin/ramet ./cmd/ramet

include sdk/rules.mk
include deploy/rules.mk

runtime: .build/gvisor/go.mod
	@scripts/need.sh mkfs.erofs=erofs-utils
	gvisor/build.sh $(RUNTIME)

.build/gvisor/go.mod: gvisor/patch.sh gvisor/pin.sum $(shell find gvisor/patches)
	@scripts/need.sh go=golang-go patch=patch
	@[ "$$(go env GOVERSION)" = $(GOTOOLCHAIN) ] || { echo "Please install Go 1.21 or later, which can fetch $(GOTOOLCHAIN)" >&2; exit 1; }
	gvisor/patch.sh .build/gvisor || { rm -f $@; exit 1; }

template-tools:
	@scripts/need.sh mmdebstrap=mmdebstrap

demo: build template-tools
	$(AS_ROOT) scripts/with-server.sh examples/demo.sh

check: runtime check-sdks $(LINT) $(PYTHON_TOOLS)/mypy $(ESLINT)
	@scripts/need.sh shellcheck=shellcheck
	@unformatted=$$(gofmt -l cmd examples gvisor internal sdk/go test); [ -z "$$unformatted" ] || { echo "run gofmt on: $$unformatted"; exit 1; }
	for module in . sdk/go gvisor; do (cd $$module && go vet ./... && $(CURDIR)/$(LINT) run --config $(CURDIR)/.golangci.yml) || exit 1; done
	for system in darwin windows; do GOOS=$$system go vet ./cmd/ramet ./internal/app/cli || exit 1; done
	shellcheck .ci/run $$(find deploy examples gvisor internal scripts sdk/generated test -name '*.sh')
	$(PYTHON_TOOLS)/ruff check deploy examples internal test
	$(PYTHON_TOOLS)/mypy --cache-dir .build/mypy --disallow-untyped-defs --ignore-missing-imports $(DRIVERS) $(HOOKS) examples/*.py deploy/package/*.py
	$(ESLINT) $(DRIVERS) $(HOOKS) internal/app/bench test/testdata

$(PYTHON_TOOLS)/mypy:
	@scripts/need.sh '/usr/lib/python3*/ensurepip=python3-venv'
	python3 -m venv $(dir $(@D))
	$(@D)/pip $(PIP_INSTALL) ruff==0.17.8 mypy==2.5.0

$(ESLINT):
	@scripts/need.sh npm=npm
	$(NPM_INSTALL) .build/tools/node eslint@9.9.1 @eslint/js@9.9.1

$(PLAYWRIGHT):
	@scripts/need.sh npm=npm
	$(NPM_INSTALL) .build/tools/browser playwright-core@1.64.1

# The last that runs on the base template's Node.
$(VITE):
	@scripts/need.sh npm=npm
	$(NPM_INSTALL) .build/tools/vite vite@6.4.6

# A Vite and React project with its lock file, and a cache from which a sandbox installs it with no network.
$(PROJECT): $(shell find internal/app/bench/project -type f)
	@scripts/need.sh npm=npm
	rm -rf $(basename $@)
	mkdir -p $(@D)
	cp -r internal/app/bench/project $(basename $@)
	cd $(basename $@) && $(NPM_INSTALL) . --cache .npm --ignore-scripts --omit-lockfile-registry-resolved=false
	tar -cf $@.new -C $(basename $@) --exclude ./node_modules --exclude ./.npm/_logs .
	rm -rf $(basename $@)
	mv $@.new $@

# What the benchmark installs, tests, compiles and serves, so that it times no registry.
$(REAL_PROJECTS)/pgbench.tar: internal/app/bench/projects.sh | $(PYTHON_TOOLS)/mypy
	@scripts/need.sh npm=npm dpkg-deb=dpkg gcc=gcc
	@$(NEED_MICROMAMBA)
	$(NPM_AS_OF) $< $(PYTHON_TOOLS)/pip $(@D) || { rm -f $@; exit 1; }

# The images of a web app with PostgreSQL and Redis, so that the tests and the benchmark need no container registry.
$(STACK)/images.tar: $(addprefix internal/app/bench/stack/,images.sh postgres.sh web.py)
	@scripts/need.sh dpkg-deb=dpkg jq=jq
	$< $@

# The tests install these wheels in a sandbox, which has Debian 13's Python and no way out.
$(STACK)/wheels/downloaded: | $(PYTHON_TOOLS)/mypy
	$(PYTHON_TOOLS)/pip download --quiet --disable-pip-version-check --only-binary :all: --python-version 3.13 --dest $(@D) \
		testcontainers==4.15.0 pytest==8.3.5 pg8000==1.31.5 redis==6.4.0
	touch $@

$(BUILDKIT)/buildkitd: test/testdata/dockerfiles/buildkit.sh go.mod
	$< $(@D)
	touch $@

# An S3 server, which Debian lacks.
$(WEED):
	$(CONDA_CREATE) $(CURDIR)/.build/tools/seaweedfs seaweedfs=4.18

# Debian's would start a server of its own on the host.
$(POSTGRES):
	$(CONDA_CREATE) $(CURDIR)/.build/tools/postgresql postgresql=17

$(HELM):
	$(CONDA_CREATE) $(CURDIR)/.build/tools/kubernetes kubernetes-server=1.34 kubernetes-node=1.34 kubernetes-client=1.34 etcd kubernetes-helm=4

$(HOST): test/vm/host.sh
	$(AS_ROOT) test/vm/host.sh $(@D)

# E2B's and Podflare's own clients. The JavaScript one comes in two generations.
$(CLIENTS)/installed:
	@scripts/need.sh npm=npm '/usr/lib/python3*/ensurepip=python3-venv'
	python3 -m venv $(@D)
	$(@D)/bin/pip $(PIP_INSTALL) e2b==2.68.0 e2b-code-interpreter==2.11.15 podflare==0.0.22
	$(NPM_INSTALL) $(@D) e2b@2.62.1 e2b-old@npm:e2b@2.45.0 @e2b/code-interpreter@2.9.1 @e2b/cli@2.19.0 @computesdk/e2b@1.7.52
	touch $@

# Each wants other versions of the client, and two want a newer Python than Debian 12's. Inspect's providers do not import with daytona 2.
$(FRAMEWORKS)/installed:
	$(CONDA_CREATE) $(CURDIR)/$(@D) python=3.13 uv
	for each in 'harbor harbor[e2b]==0.26.0' 'inspect inspect-ai==0.3.298 inspect-sandboxes==0.6.1 daytona<2' 'agents openai-agents[e2b]==0.28.0'; do \
		set -f -- $$each; env=$(@D)/$$1; shift; \
		$(@D)/bin/python -m venv --without-pip $$env && $(@D)/bin/uv pip install --quiet --python $$env/bin/python "$$@" || exit 1; done
	touch $@

# The tests serve these packages to sandboxes, which have no way out.
$(WORKBENCH)/installed: $(PYTHON_TOOLS)/mypy
	$(NPM_INSTALL) $(@D) @e2b/desktop@2.4.0
	cd $(@D) && npm pack --silent --no-update-notifier @anthropic-ai/claude-code@2.1.358 @anthropic-ai/claude-code-linux-x64@2.1.358
	$(PYTHON_TOOLS)/pip download --quiet --disable-pip-version-check --only-binary :all: --python-version 3.11 --dest $(@D)/wheels python-lsp-server pyflakes
	touch $@

$(LINT):
	GOBIN=$(CURDIR)/$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)

$(OASDIFF):
	GOBIN=$(CURDIR)/$(@D) go install github.com/oasdiff/oasdiff@v1.46.0

test-tools: build template-tools $(OASDIFF) $(SDKS)/python/installed $(SDKS)/node/installed $(PLAYWRIGHT) $(VITE) $(WEED) $(POSTGRES) $(CLIENTS)/installed
	@scripts/need.sh gcc=gcc /usr/include/stdlib.h=libc6-dev runc=runc \
		ip=iproute2 iptables-legacy=iptables curl=curl git=git ssh=openssh-client rsync=rsync chromium=chromium nginx=nginx pebble=pebble tinyproxy=tinyproxy-bin microsocks=microsocks /usr/share/doc/busybox-static=busybox-static
	@for release in test/testdata/releases/*/runtime.txt; do [ ! -f $$release ] || test/testdata/releases/runtime.sh $${release%/*} || exit 1; done

# The tests of these packages need root, PostgreSQL, mkfs.erofs or a build. All other packages but test/ make up the quick tier.
NOT_QUICK := $(addprefix ramet/internal/,backend database image/builtin network/gateway storage/backup storage/fsdiff)
QUICK = ramet/sdk/go $(filter-out ramet/test $(NOT_QUICK),$(shell GOTOOLCHAIN=$(GOTOOLCHAIN) go list -f '{{if or .TestGoFiles .XTestGoFiles}}{{.ImportPath}}{{end}}' ./...))
# The quick tier must cover this many percent of the statements of each of these.
MIN_COVERAGE := 80
COVERED := $(addprefix ramet/internal/sandbox/,lifecycle admission pool history group)

test-quick:
ifdef RUN
	@RAPID_SEED=$(SEED) go test -trimpath -run '$(RUN)' $(QUICK)
else
	@RAPID_SEED=$(SEED) scripts/test-quick.sh $(MIN_COVERAGE) '$(COVERED)' -trimpath $(QUICK)
endif

# These are slow, and other tests touch their subjects, so make test leaves them to make test-long.
ONLY_LONG := EachStep|DiskModelInACrowd|OldFormatAtItsLimit|BenchKeeps|MicroVMAtItsLimits|OnlyWhatTheStoreHas|BuildOperationsAtLength|MoreStepsThanLayers
ONLY_LONG := $(ONLY_LONG)|FileLargerThanMemory|ArchiveInS3
# These have a short form in make test, or exist only under the tag soak.
ALSO_LONG := ForkModel|DiskModel|AcrossAnUpgrade|AMillionFiles|ManySaves|StraightAfterPause|HasNoDeadline|ALargeImage|MCPBounds|MCPRunsARealProject
ALSO_LONG := $(ALSO_LONG)|OutputIsExact|StalledReader|TestOutOfMemory|FilesOfAnySize|AddressSpace|LazyImages
ALSO_LONG := $(ALSO_LONG)|OnlyInTheStore|InOneImageStore|ImageStoreInS3|SetAsideSnapshotKeeps|FailedFetches

# The race detector needs cgo. It covers the server and the SDK; the sentry and the agent run without it.
# By default it also sleeps for a second at the end of each package.
RACE_ENV := CGO_ENABLED=1 GORACE=atexit_sleep_ms=0 RAPID_SEED=$(SEED)
RACE_TEST := $(RACE_ENV) go test -race
test: test-tools
ifdef RUN
	$(RACE_TEST) -count=1 -timeout=45m $(GO_AS_ROOT) -run '$(RUN)' ./...
else
	@$(RACE_ENV) scripts/test-quick.sh $(MIN_COVERAGE) '$(COVERED)' -race -count=1 $(QUICK)
	$(RACE_TEST) -count=1 $(GO_AS_ROOT) $(NOT_QUICK)
	go test -C gvisor -trimpath -vet=off gvisor.dev/gvisor/pkg/sentry/platform/systrap gvisor.dev/gvisor/pkg/erofs
	$(RACE_TEST) -c -o .build/tests ./test
	RAPID_SEED=$(SEED) $(AS_ROOT) scripts/test.sh .build/tests $(JOBS) . '$(ONLY_LONG)'
endif

soak: build template-tools
	RAPID_SEED=$(SEED) SOAK_LIMIT=$(SOAK_LIMIT) go test -tags soak -count=1 -v -timeout=0 $(GO_AS_ROOT) -run '^TestSoak$$' ./test

release: build template-tools
	go test -tags release -count=1 $(GO_AS_ROOT) -run RecordRelease ./test

test-packages: build template-tools $(PACKAGES)/suites.tar
	@scripts/need.sh runc=runc
	go test -tags packages -count=1 -v -parallel $(JOBS) -timeout=60m $(GO_AS_ROOT) -run 'RealPackages/$(RUN)' ./test

$(PACKAGES)/suites.tar: $(wildcard test/testdata/packages/fetch*.sh test/testdata/packages/*.py) $(PYTHON_TOOLS)/mypy
	@scripts/need.sh npm=npm dpkg-deb=dpkg gcc=gcc
	$(NPM_AS_OF) test/testdata/packages/fetch.sh $(PYTHON_TOOLS)/pip $(@D)

test-docker: build template-tools $(STACK)/images.tar $(STACK)/wheels/downloaded
	@scripts/need.sh ip=iproute2 /usr/share/doc/busybox-static=busybox-static
	go test -tags docker -c -o .build/docker-tests ./test
	RAMET_TEST_SLOWDOWN=3 $(AS_ROOT) scripts/test.sh .build/docker-tests 2 '$(or $(RUN),^TestDocker)'

test-dockerfiles: build template-tools $(BUILDKIT)/buildkitd
	@scripts/need.sh gcc=gcc /usr/include/stdlib.h=libc6-dev git=git ip=iproute2 bzip2=bzip2 xz=xz-utils zstd=zstd /usr/share/doc/busybox-static=busybox-static
	RAMET_TEST_SLOWDOWN=3 go test -tags dockerfiles -count=1 -v -timeout=60m $(GO_AS_ROOT) -run '$(or $(RUN),^TestDockerfiles)' ./test

test-dist: dist $(HOST)
	@scripts/need.sh newuidmap=uidmap
	RAMET_TEST_SLOWDOWN=20 go test -tags hosts -count=1 -v -timeout=120m $(GO_AS_ROOT) -run '$(or $(RUN),^TestPackage(Under|Files|From|Builds))' ./test

test-arm64: template-tools
	$(AS_ROOT) test/vm/arm64.sh

test-long: test-tools $(RUNSC) $(PROJECT) $(REAL_PROJECTS)/pgbench.tar
	@for release in test/testdata/releases/*/runtime.txt; do test/testdata/releases/server.sh $${release%/*} || exit 1; done
	RAPID_SEED=$(SEED) go test -tags soak -count=1 -timeout=120m $(GO_AS_ROOT) \
		-run '$(or $(RUN),$(ONLY_LONG)|$(ALSO_LONG))' ./test

test-power: build template-tools
	@scripts/need.sh mkfs.ext4=e2fsprogs losetup=mount ip=iproute2 /usr/share/doc/busybox-static=busybox-static
	RAPID_SEED=$(SEED) RAMET_TEST_CUTS=$(CUTS) go test -tags power -count=1 -v -timeout=120m -exec '$(AS_ROOT) unshare --mount' -run '^TestPowerCut' ./test

test-frameworks: build $(FRAMEWORKS)/installed
	@scripts/need.sh mmdebstrap=mmdebstrap ip=iproute2
	go test -tags frameworks -count=1 $(GO_AS_ROOT) -run Frameworks ./test

# A fleet under faults, and then tests of one server, with all their requests passed on by another node.
THROUGH_A_NODE := OfficialClients|SDKScenarios|ArtifactsOutliveTheirSandbox|GPUs.*
test-fleet: test-tools
	test/testdata/releases/server.sh test/testdata/releases/0.1.0
	go test -tags fleet -c -o .build/fleet-tests ./test
	RAPID_SEED=$(SEED) $(AS_ROOT) scripts/test.sh .build/fleet-tests 1 '$(or $(RUN),^TestFleet)'
	$(if $(RUN),,RAPID_SEED=$(SEED) RAMET_TEST_FLEET=1 $(AS_ROOT) scripts/test.sh .build/fleet-tests 2 '^Test($(THROUGH_A_NODE))$$')

test-workbench: test-tools $(WORKBENCH)/installed
	go test -tags workbench -count=1 -v -timeout=45m $(GO_AS_ROOT) -run '$(or $(RUN),Desktop|CodingAgent|LanguageServer)' ./test

test-k8s: test-tools $(HELM) $(HOST)
	$(AS_ROOT) deploy/image/build.sh .build/test-image.tar localhost/ramet:test
	RAMET_TEST_SLOWDOWN=20 go test -tags hosts -count=1 -v -timeout=120m $(GO_AS_ROOT) -run 'Kubernetes|Chart' ./test

test-vm: test-microvm test-nested

test-microvm: test-tools
	go test -tags microvm -c -o .build/microvm-tests ./test
	RAPID_SEED=$(SEED) RAMET_TEST_ISOLATION=microvm RAMET_TEST_ACCEL=$(ACCEL) RAMET_TEST_SLOWDOWN=$(if $(filter kvm,$(ACCEL)),1,4) \
		$(AS_ROOT) scripts/test.sh .build/microvm-tests $(JOBS) '$(RUN)'

test-nested: build
	$(AS_ROOT) test/vm/run.sh $(if $(RUN),'$(RUN)')

fuzz:
	grep -rHo '^func Fuzz[A-Za-z]*' --include='*_test.go' internal | sed 's|/[^/]*:func||' | while read -r dir name; do \
		go test -run '^$$' -fuzz "^$$name\$$" -fuzztime $(FUZZ_TIME) -fuzzminimizetime 100x "./$$dir" || exit 1; done

bench: build $(SDKS)/python/installed $(SDKS)/node/installed $(RUNSC) $(CLIENTS)/installed $(PROJECT) $(REAL_PROJECTS)/pgbench.tar $(STACK)/images.tar
	@scripts/need.sh mmdebstrap=mmdebstrap runc=runc curl=curl bwrap=bubblewrap
	$(AS_ROOT) scripts/with-server.sh ramet bench --runsc $(RUNSC) --e2b $(CLIENTS) --python-sdk $(SDKS)/python/bin/python --node-sdk $(SDKS)/node \
		--npm-project $(PROJECT) --projects $(REAL_PROJECTS) --stack-images $(STACK)/images.tar --output .build/bench.json --html .build/bench.html $(SCENARIOS)

bench-fleet: build $(WEED) $(POSTGRES)
	@scripts/need.sh mmdebstrap=mmdebstrap runc=runc curl=curl
	$(AS_ROOT) scripts/with-server.sh scripts/bench-fleet.sh --output .build/bench-fleet.json $(or $(SCENARIOS),fleet placement)

$(RUNSC): gvisor/stock.sh gvisor/pin.sum
	@scripts/need.sh gcc=gcc /usr/include/linux/fcntl.h=linux-libc-dev
	gvisor/stock.sh $(@D)

clean:
	rm -rf bin .build gvisor/sentry/seccomp.json $(HOOKS)/reseed.so internal/image/build/steps/program/ramet-executor
	find $(RUNTIME) -type f ! -name README -delete

include internal/api/dashboard/rules.mk
include sdk/generated/rules.mk
