# fails: passwd
FROM registry.ok.test/base
WORKDIR /etc/passwd/below
