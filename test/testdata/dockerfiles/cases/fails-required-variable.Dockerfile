# fails: must be given
FROM registry.ok.test/base
ENV A="${UNSET:?must be given}"
