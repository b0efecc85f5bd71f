#!/usr/bin/env bash
# Fills ../bundle, which the binary embeds.
set -euo pipefail
cd "$(dirname "$0")"

find ../bundle -type f ! -name README -delete
cp static/* ../bundle/
tail -n +1 node_modules/{preact,@xterm/xterm,@xterm/addon-fit}/LICENSE >../bundle/licences.txt
# The SDK reads a key file only in Node. The terminal's emulator becomes a file of its own, for those who open one.
node_modules/.bin/esbuild src/main.tsx --bundle --minify --splitting --format=esm --target=es2022 '--external:node:*' --outdir=../bundle --log-level=warning
