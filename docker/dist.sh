#!/usr/bin/env bash
# Packs a binary with completions, the systemd unit, the manual and the examples: dist.sh BINARY OUT_DIR
set -euo pipefail

binary=${1:?usage: dist.sh BINARY OUT_DIR}
out=${2:?usage: dist.sh BINARY OUT_DIR}
root=$(dirname "$0")/..

if command -v ldd >/dev/null && ldd "$binary" | grep -E 'libssl|libcrypto|librdkafka|libz|libsasl|libcurl' >&2; then
    echo "$binary needs the libraries above on its host; build it with --features static-tls" >&2
    exit 1
fi

name="$("$binary" --version | tr ' ' -)-$(uname -s | tr '[:upper:]' '[:lower:]')-$(uname -m)"
folder="$out/$name"
rm -rf "$folder"
mkdir -p "$folder/completions"
cp "$binary" "$root/README.md" "$root/docker/semel@.service" "$folder/"
strip "$folder/semel"
cp -R "$root/docs" "$root/config" "$folder/"
"$binary" completions bash >"$folder/completions/semel.bash"
"$binary" completions zsh >"$folder/completions/_semel"
"$binary" completions fish >"$folder/completions/semel.fish"
"$binary" schema >"$folder/semel.schema.json"
tar -C "$out" -czf "$folder.tar.gz" "$name"
rm -rf "$folder"
echo "$folder.tar.gz"
