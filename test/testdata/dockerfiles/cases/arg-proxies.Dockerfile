# arg: HTTPS_PROXY=http://proxy.corp.test:3128
# arg: no_proxy=corp.test
FROM registry.ok.test/base
RUN env | grep -i _proxy= | sort >/proxies
