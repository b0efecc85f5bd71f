#!/usr/bin/env bash
# Compares with-server.sh's server with a fleet of two on this host, which leaves nothing behind. Arguments are for ramet bench.
set -euo pipefail
tools=$(realpath "$(dirname "$0")/../.build/tools")
work=$(mktemp -d /var/tmp/ramet-fleet.XXXXXX)
started=()
finish() {
  for pid in "${started[@]}"; do { kill -INT "$pid" 2>/dev/null && wait "$pid"; } || true; done
  rm -rf "$work"
}
trap finish EXIT
start() {
  env --default-signal=INT setsid "$@" >>"$work/log" 2>&1 &
  started=("$!" "${started[@]}")
}
await() {
  for _ in {1..600}; do if "$@" >/dev/null 2>&1; then return; else sleep 0.2; fi; done
  tail "$work/log" >&2
  return 1
}

cd "$work"
chmod 755 .
install -d -o nobody postgres
postgres=(setpriv --reuid nobody --regid nogroup --clear-groups env PGDATA=postgres PGHOST=127.0.0.1 PGPORT=15432 PGUSER=ramet "PATH=$tools/postgresql/bin")
"${postgres[@]}" initdb --no-sync --auth=trust --username=ramet --encoding=UTF8 >/dev/null
start "${postgres[@]}" postgres -h 127.0.0.1 -k '' -c shared_buffers=1GB -c max_wal_size=8GB
await "${postgres[@]}" createdb simulated

export AWS_ACCESS_KEY_ID=bench AWS_SECRET_ACCESS_KEY=$RAMET_API_KEY RAMET_SECRETS_KEY=$RAMET_API_KEY
start "$tools/seaweedfs/bin/weed" server -ip=127.0.0.1 -dir=. -master.telemetry=false -master.volumeSizeLimitMB=1024 -s3 -s3.port=18333
await curl -f -X PUT --aws-sigv4 aws:amz:us-east-1:s3 -u "bench:$RAMET_API_KEY" -H 'x-amz-content-sha256: UNSIGNED-PAYLOAD' http://127.0.0.1:18333/sandboxes

database=postgres://ramet@127.0.0.1:15432
for node in 'front 17070' 'back 17072'; do
  start ramet serve --data "$work/${node% *}" --listen "127.0.0.1:${node#* }" --node-name "${node% *}" --node-listen 127.0.0.1:0 \
    --database "$database/postgres?sslmode=disable" --bucket s3://sandboxes/bench --bucket-endpoint http://127.0.0.1:18333
  await curl -f "http://127.0.0.1:${node#* }/healthz"
done
RAMET_URL=http://127.0.0.1:17070 ramet node drain front
await bash -c '"$@" postgres -Atc "SELECT name FROM bundles" | grep images/' - "${postgres[@]}" psql # The upload of the base template would be noise.
cd - >/dev/null
ramet bench --fleet http://127.0.0.1:17070 --database "$database/simulated?sslmode=disable" "$@"
