# The Python and TypeScript SDKs: their packages, their linters, and those packages installed as a user would, for the tests.
VERSION := $(shell sed -n 's/.*Number = "\(.*\)"/\1/p' internal/app/version/version.go)
WHEEL := .build/dist/ramet-$(VERSION)-py3-none-any.whl
TARBALL := .build/dist/ramet-$(VERSION).tgz
SDKS := .build/sdks
SDK_PYTHON := .build/tools/sdks/bin
SDK_NODE := sdk/typescript/node_modules/.bin
SDK_TESTS := test/testdata/sdks

.PHONY: sdks check-sdks

sdks: $(WHEEL) $(TARBALL)

$(WHEEL): $(shell find sdk/python -type f -not -path '*/_sync/*' -not -name '*.pyc')
	@scripts/need.sh '/usr/lib/python3*/ensurepip=python3-venv'
	python3 -m venv .build/wheel
	.build/wheel/bin/pip wheel --quiet --disable-pip-version-check --no-deps --wheel-dir $(@D) ./sdk/python

$(TARBALL): $(SDK_NODE)/tsc $(wildcard sdk/typescript/*.json sdk/typescript/*.md sdk/typescript/src/*)
	mkdir -p $(@D) && cd sdk/typescript && npm pack --silent --no-update-notifier --pack-destination $(CURDIR)/$(@D)

$(SDK_NODE)/tsc: sdk/typescript/package.json
	@scripts/need.sh npm=npm
	$(NPM_INSTALL) sdk/typescript --ignore-scripts
	touch $@

$(SDK_PYTHON)/installed:
	@scripts/need.sh '/usr/lib/python3*/ensurepip=python3-venv'
	python3 -m venv $(dir $(@D))
	$(@D)/pip $(PIP_INSTALL) httpx==0.29.0 anthropic==2.25.0 openai-agents==0.28.0 langchain==1.7.1 langchain-core==1.9.6 ipython==9.19.1 mcp==2.4.1 hatchling==1.33.0
	touch $@

check-sdks: $(PYTHON_TOOLS)/mypy $(SDK_PYTHON)/installed $(SDK_NODE)/tsc
	python3 sdk/python/unasync.py
	$(PYTHON_TOOLS)/ruff check sdk/python
	$(PYTHON_TOOLS)/mypy --cache-dir .build/mypy --strict --python-executable $(SDK_PYTHON)/python sdk/python/src sdk/python/*.py internal/app/bench/sdks.py
	cd sdk/typescript && node_modules/.bin/tsc --noEmit && node_modules/.bin/eslint src
	$(SDK_NODE)/eslint --config sdk/typescript/eslint.config.js $(SDK_TESTS)

# The wheel goes into an environment of its own, which finds the frameworks in theirs.
$(SDKS)/python/installed: $(WHEEL) $(SDK_PYTHON)/installed $(SDK_TESTS)/scenarios.py
	python3 -m venv --clear --without-pip $(@D)
	echo $(CURDIR)/$(dir $(SDK_PYTHON))lib/python3*/site-packages >$$(echo $(@D)/lib/python3*/site-packages)/frameworks.pth
	$(SDK_PYTHON)/pip --python $(@D)/bin/python $(PIP_INSTALL) '$(WHEEL)[anthropic,openai-agents,langchain]'
	python3 sdk/python/unasync.py $(SDK_TESTS)/scenarios.py $(SDKS)/scenarios_sync.py
	touch $@

$(SDKS)/node/installed: $(TARBALL) $(wildcard $(SDK_TESTS)/*.ts)
	rm -rf $(@D)/node_modules/ramet $(@D)/package*.json
	$(NPM_INSTALL) $(@D) ./$(TARBALL) ai@6.0.343 zod@4.6.7 @types/node@20.19.25
	for test in $(SDK_TESTS)/*.ts; do for kind in mts cts; do cp $$test $(@D)/$$(basename $$test .ts).$$kind; done; done
	cd $(@D) && $(CURDIR)/$(SDK_NODE)/tsc --strict --skipLibCheck --module nodenext --target es2022 --lib es2022 *.mts *.cts
	touch $@
