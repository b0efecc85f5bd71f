#!/usr/bin/env bash
# Packs the real projects of the benchmark, each as a tar that is unpacked over the files of the template base.
# Arguments: pip, and the directory for the archives.
set -euo pipefail
pip=$(realpath -s "$1")
out=$(realpath -m "$2")
rm -rf "$out"
mkdir -p "$out"
cd "$out"

# download_wheels takes a directory and requirements. The wheels are for Debian 12's Python and Debian 13's.
download_wheels() {
  for python in 3.11 3.13; do
    "$pip" download --quiet --disable-pip-version-check --only-binary :all: --python-version "$python" --dest "$@"
  done
}

download_source() {
  "$pip" download --quiet --disable-pip-version-check --no-deps --no-binary "${1%==*}" "$1"
}

pack() {
  tar --create --file "$1.tar" --owner=0 --group=0 --mode=go+rX --directory "$1" .
  rm -rf "$1"
}

flask=(flask==3.1.0 blinker==1.9.0 click==8.1.7 itsdangerous==2.2.0 jinja2==3.1.4 markupsafe==3.0.2 werkzeug==3.1.3)

mkdir -p install/opt/project
download_wheels install/opt/wheels "${flask[@]}" requests==2.32.3 certifi==2024.8.30 charset-normalizer==3.4.0 idna==3.10 urllib3==2.2.3
(
  cd install/opt/project
  npm install --silent --no-audit --no-update-notifier --ignore-scripts --omit-lockfile-registry-resolved=false --save-exact \
    --cache npm --prefix . typescript@5.5.4 rxjs@7.8.1
  rm -rf node_modules npm/_logs
)
pack install

download_wheels pytest/opt/wheels "${flask[@]}" pytest==8.3.5 iniconfig==2.0.0 packaging==24.2 pluggy==1.5.0 asgiref==3.8.1 python-dotenv==1.0.1
download_source flask==3.1.0
mv flask-3.1.0.tar.gz pytest/opt/flask.tar.gz
pack pytest

# The Python binding of jq has jq's release in it, and that has Oniguruma's.
# The compiler is that of the host's Debian, from which the template is built too.
mkdir -p make/opt debs/partial
download_source jq==1.8.0
tar --extract --file jq-1.8.0.tar.gz --to-stdout jq-1.8.0/deps/jq-1.7.1.tar.gz |
  tar --extract --gzip --directory make/opt --strip-components=2 jq-1.7.1/modules/oniguruma
apt-get install -qq --download-only --no-install-recommends -o Dir::State::status=/dev/null -o Dir::Cache="$out/debs" -o Dir::Cache::archives="$out/debs" \
  -o Debug::NoLocking=true -o APT::Sandbox::User=root gcc make libc6-dev
for package in debs/*.deb; do
  dpkg-deb --extract "$package" make
done
rm -rf jq-1.8.0.tar.gz debs make/usr/share
pack make

micromamba create --quiet --yes --override-channels --channel conda-forge --prefix "$out/pgbench/opt/postgresql" --relocate-prefix /opt/postgresql postgresql=17
rm -rf pgbench/opt/postgresql/{include,conda-meta}
pack pgbench
