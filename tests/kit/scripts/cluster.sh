#!/usr/bin/env bash
# Starts a throw-away Kafka cluster, prints its bootstrap address, and runs until it is interrupted.
#   cluster.sh [1|3] [--set PROPERTY=VALUE]... [-- COMMAND...]
set -euo pipefail

exec cargo run --quiet --manifest-path "$(dirname "$0")/../../../Cargo.toml" --example cluster -- "$@"
