DASHBOARD := internal/api/dashboard
DASHBOARD_TOOLS := .build/tools/dashboard
DASHBOARD_MODULES := $(DASHBOARD)/web/node_modules

.PHONY: dashboard check-dashboard clean-dashboard

build: dashboard
check: check-dashboard
clean: clean-dashboard

dashboard: $(DASHBOARD)/bundle/main.js

$(DASHBOARD)/bundle/main.js: $(DASHBOARD_TOOLS)/installed $(DASHBOARD)/web/bundle.sh $(shell find $(DASHBOARD)/web/src $(DASHBOARD)/web/static sdk/typescript/src) | $(DASHBOARD_MODULES)
	$(DASHBOARD)/web/bundle.sh

check-dashboard: $(DASHBOARD_TOOLS)/installed $(DASHBOARD_MODULES)
	cd $(DASHBOARD)/web && node_modules/.bin/tsc && node_modules/.bin/eslint src

# They are installed apart, where the other linters do not come upon their files.
$(DASHBOARD_TOOLS)/installed: $(DASHBOARD)/web/package.json
	@scripts/need.sh npm=npm
	install -D -m 644 $< $(@D)/package.json
	$(NPM_INSTALL) $(@D) --no-package-lock --ignore-scripts
	touch $@

$(DASHBOARD_MODULES): | $(DASHBOARD_TOOLS)/installed
	ln -sfn ../../../../$(DASHBOARD_TOOLS)/node_modules $@

clean-dashboard:
	rm -f $(DASHBOARD_MODULES)
	find $(DASHBOARD)/bundle -type f ! -name README -delete
