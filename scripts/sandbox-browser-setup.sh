#!/bin/sh
# Builds the sandbox browser's image, as `openclaw sandbox build browser` does. Arguments go to
# `docker build`.
set -eu
cd "$(dirname "$0")"
docker build --tag openclaw-sandbox-browser:bookworm-slim --file docker/sandbox/Dockerfile.browser "$@" docker/sandbox
echo 'To use it, set agents.defaults.sandbox.browser.enabled to true.'
