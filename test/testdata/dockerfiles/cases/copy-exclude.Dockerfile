FROM registry.ok.test/base
COPY --exclude=*_test.go --exclude=.env src /top-only
COPY --exclude=**/*_test.go --exclude=lib/deep src /anywhere
COPY --exclude=two* *.txt /wildcard/
ADD --exclude=*.log --exclude=!keep.log logs /added
