#!/usr/bin/env bash
# Builds and unit-tests against the newest client-go that this Go can build. It
# works on a copy of go.mod.
set -euo pipefail
cd "$(dirname "$0")/.."
export GOTOOLCHAIN=local

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
modfile=-modfile=$work/go.mod

for version in $(go list -m -versions k8s.io/client-go | tr ' ' '\n' | grep -E '^v0\.[0-9]+\.[0-9]+$' | sort -rV); do
  cp go.mod go.sum "$work"
  if go get "$modfile" k8s.io/{client-go,api,apimachinery,cluster-bootstrap}@"$version" 2>"$work/log"; then
    echo "Testing with client-go $version"
    go test "$modfile" -mod=mod -short ./...
    exit
  fi
  # Any other failure must not pass for "too new".
  grep -q 'requires go >=' "$work/log" || { cat "$work/log" >&2; exit 1; }
  echo "client-go $version needs a newer Go"
done
echo "Found no version of client-go" >&2
exit 1
