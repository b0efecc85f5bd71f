IMAGE ?= ramet:latest

.PHONY: install image dist

install: build
	install -D -m 755 bin/ramet $(DESTDIR)$(PREFIX)/bin/ramet

image: build template-tools
	$(AS_ROOT) deploy/image/build.sh .build/image/ramet.tar $(IMAGE)

dist: build sdks template-tools
	@scripts/need.sh dpkg-deb=dpkg pigz=pigz
	$(AS_ROOT) scripts/with-server.sh deploy/package/build.sh .build/dist
