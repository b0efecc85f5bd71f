# shellcheck shell=sh
# Installs what E2B's programs count on. An image without a package index goes without.
missing=
for program in bash sudo curl git; do
  command -v $program >/dev/null || missing="$missing $program"
done
# A small bundle has only the gateway's certificates, and not the public roots.
roots=$(cat /etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt 2>/dev/null) || true
[ ${#roots} -gt 65536 ] || missing="$missing ca-certificates"

# shellcheck disable=SC2086 # It is a list.
install_missing() {
  if command -v apt-get >/dev/null; then
    apt-get -qq -o Acquire::Retries=0 update && DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends $missing
  elif command -v apk >/dev/null; then
    apk add --no-cache $missing
  else
    manager=$(command -v dnf || command -v microdnf || command -v yum) && "$manager" install -y $missing
  fi
}
[ -z "$missing" ] || install_missing || echo "The template goes without:$missing"

# So that pip and npm can install there. Only directories change, since a file would have to be copied.
[ ! -d /usr/local ] || find /usr/local -type d -exec chmod a+rwx {} + || true
