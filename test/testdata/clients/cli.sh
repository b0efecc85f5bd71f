#!/usr/bin/env bash
# Drives E2B's CLI. It looks for no update, since it has no terminal.
set -euxo pipefail
has() { [[ $(cat) == *"$1"* ]]; }

printf 'FROM %s\nRUN echo built >/built\n' "$PUBLIC_IMAGE" >Dockerfile
e2b template create from-cli --memory-mb 256
e2b template list | has from-cli
id=$(e2b sandbox create from-cli --detach | grep -o 'sb00[a-z0-9]*' | sed -n 1p)
echo piped | e2b sandbox exec "$id" 'cat /built -' | has $'built\npiped'
e2b sandbox pause "$id"
e2b sandbox list --state paused | has "$id"
e2b sandbox resume "$id"
e2b sandbox info "$id" | has running
e2b sandbox metrics "$id" | has CPU
e2b sandbox logs "$id" | has sandbox.resumed
e2b sandbox kill "$id"
e2b template delete from-cli --yes
[[ $(e2b template list) != *from-cli* ]]
echo passed
