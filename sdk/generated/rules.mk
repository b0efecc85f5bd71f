# The clients that are generated from docs/openapi.json, and the tests of that document.
LANGUAGES := java kotlin php ruby rust swift
GENERATED := .build/clients
GENERATOR_VERSION := 7.27.0
GENERATOR_SHA256 := db9c4b738727698748746144394cb7ee96512fe50166555baaeeca9311ee1dba
GENERATOR := .build/tools/openapi-generator-cli-$(GENERATOR_VERSION).jar
MAVEN := mvn --quiet --batch-mode --strict-checksums
MAVEN_DEPENDENCY := org.apache.maven.plugins:maven-dependency-plugin:3.8.1
EXAMPLES := sdk/generated/examples
RUST := .build/tools/rust
SWIFT := .build/tools/swift
SCHEMATHESIS := .build/tools/schemathesis/bin/schemathesis

.PHONY: clients test-clients test-schema

clients: $(LANGUAGES:%=$(GENERATED)/%/.openapi-generator/FILES)

$(GENERATED)/%/.openapi-generator/FILES: sdk/generated/config/%.yaml sdk/generated/config/%.sed docs/openapi.json $(GENERATOR)
	@scripts/need.sh java=default-jdk-headless
	rm -rf $(GENERATED)/$*
	java -XX:TieredStopAtLevel=1 -Dlog.level=error -jar $(GENERATOR) generate --config $< --input-spec docs/openapi.json --output $(GENERATED)/$* \
		--global-property apiTests=false,modelTests=false >/dev/null
	cd $(GENERATED)/$* && xargs sed -i -f $(CURDIR)/$(word 2,$^) <.openapi-generator/FILES

$(GENERATOR):
	@scripts/need.sh java=default-jdk-headless mvn=maven
	$(MAVEN) $(MAVEN_DEPENDENCY):copy -Dartifact=org.openapitools:openapi-generator-cli:$(GENERATOR_VERSION) -DoutputDirectory=.build/download
	echo '$(GENERATOR_SHA256)  .build/download/$(@F)' | sha256sum --check --quiet
	mkdir -p $(@D) && mv .build/download/$(@F) $@

test-clients: build $(LANGUAGES:%=$(GENERATED)/%/built)
	@scripts/need.sh mmdebstrap=mmdebstrap
	go test -tags clients -count=1 $(GO_AS_ROOT) -run GeneratedClients ./test

$(GENERATED)/java/built: $(GENERATED)/java/.openapi-generator/FILES
	@scripts/need.sh javac=default-jdk-headless mvn=maven
	$(MAVEN) --file $(@D) compile $(MAVEN_DEPENDENCY):copy-dependencies -DincludeScope=compile
	touch $@

$(GENERATED)/kotlin/built: $(GENERATED)/kotlin/.openapi-generator/FILES $(wildcard $(EXAMPLES)/kotlin/*)
	@scripts/need.sh javac=default-jdk-headless mvn=maven
	$(MAVEN) --file $(EXAMPLES)/kotlin kotlin:compile $(MAVEN_DEPENDENCY):copy-dependencies
	touch $@

# PHP loads only the classes that it uses, so the others are checked here.
$(GENERATED)/php/built: $(GENERATED)/php/.openapi-generator/FILES
	@scripts/need.sh php=php-cli /usr/share/doc/php-curl=php-curl /usr/share/doc/php-mbstring=php-mbstring /usr/share/php/GuzzleHttp/autoload.php=php-guzzlehttp-guzzle
	find $(@D)/lib -name '*.php' | xargs -n 1 php --no-php-ini --syntax-check >/dev/null
	touch $@

$(GENERATED)/ruby/built: $(GENERATED)/ruby/.openapi-generator/FILES
	@scripts/need.sh ruby=ruby /usr/share/doc/ruby-typhoeus=ruby-typhoeus
	cd $(@D) && gem build --silent ramet.gemspec
	touch $@

$(GENERATED)/rust/built: $(GENERATED)/rust/.openapi-generator/FILES $(wildcard $(EXAMPLES)/rust/Cargo.* $(EXAMPLES)/rust/src/*) $(RUST)/bin/cargo
	@scripts/need.sh gcc=gcc /usr/include/stdlib.h=libc6-dev
	PATH=$(CURDIR)/$(RUST)/bin:$$PATH cargo build --quiet --locked --manifest-path $(EXAMPLES)/rust/Cargo.toml --target-dir $(GENERATED)/cargo
	touch $@

$(GENERATED)/swift/built: $(GENERATED)/swift/.openapi-generator/FILES $(shell find $(EXAMPLES)/swift -name "*.swift") $(SWIFT)/installed
	@scripts/need.sh bwrap=bubblewrap
	$(AS_ROOT) sdk/generated/in-swift.sh swift build --quiet --package-path $(EXAMPLES)/swift/example --scratch-path $(GENERATED)/swiftpm
	touch $@

# Debian 12's is too old for the client's dependencies.
$(RUST)/bin/cargo:
	$(CONDA_CREATE) $(CURDIR)/$(RUST) rust=1.95

# Debian has Swift from 13 on, and conda-forge has none.
$(SWIFT)/installed:
	@scripts/need.sh mmdebstrap=mmdebstrap /usr/share/keyrings/debian-archive-keyring.gpg=debian-archive-keyring
	$(AS_ROOT) rm -rf $(@D)
	$(AS_ROOT) mmdebstrap --quiet --mode=root --variant=apt --include=swiftlang,swiftlang-dev,libc6-dev,libstdc++-14-dev,git trixie $(@D)
	$(AS_ROOT) touch $@

test-tools: $(SCHEMATHESIS)

test-schema: build $(SCHEMATHESIS)
	@scripts/need.sh mmdebstrap=mmdebstrap ip=iproute2 /usr/share/doc/busybox-static=busybox-static
	RAPID_SEED=$(SEED) go test -tags soak -count=1 -timeout=60m $(GO_AS_ROOT) -run Schemathesis ./test

$(SCHEMATHESIS):
	@scripts/need.sh '/usr/lib/python3*/ensurepip=python3-venv'
	python3 -m venv $(dir $(@D))
	$(@D)/pip $(PIP_INSTALL) schemathesis==4.32.5 hypothesis==6.178.0
