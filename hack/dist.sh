#!/usr/bin/env bash
# Builds one release archive of the command for each platform, and their checksums.
set -euo pipefail
cd "$(dirname "$0")/.."
usage="usage: $0 FOLDER VERSION OS/ARCH..."
out=${1:?$usage} version=${2:?$usage}
shift 2

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$out"
cp -R README.md docs "$work"

archives=()
for platform in "$@"; do
  os=${platform%/*} arch=${platform#*/}
  CGO_ENABLED=0 GOOS=$os GOARCH=$arch go build -trimpath -ldflags "-s -w -X main.version=$version" -o "$work/karmada-bootstrap" ./cmd/karmada-bootstrap
  archives+=("karmada-bootstrap_${version}_${os}_$arch.tar.gz")
  tar -czf "$out/${archives[${#archives[@]} - 1]}" -C "$work" karmada-bootstrap README.md docs
done

cd "$out"
if command -v sha256sum >/dev/null; then sha256sum "${archives[@]}"; else shasum -a 256 "${archives[@]}"; fi | tee checksums.txt
