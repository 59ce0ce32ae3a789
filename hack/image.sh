#!/usr/bin/env bash
# Builds the image for each architecture, as one OCI archive. It needs only Go.
set -euo pipefail
cd "$(dirname "$0")/.."
usage="usage: $0 FOLDER VERSION ARCH..."
out=${1:?$usage} version=${2:?$usage}
shift 2

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$out"

programs=()
for arch in "$@"; do
  CGO_ENABLED=0 GOOS=linux GOARCH=$arch go build -trimpath -ldflags "-s -w -X main.version=$version" -o "$work/$arch" ./cmd/karmada-bootstrap
  programs+=("$arch=$work/$arch")
done
# containerd stores the name as it is given, and the kubelet asks for the full form of the chart's short name.
# A tag cannot hold the plus sign that a version can.
go run ./hack/image "$out/karmada-bootstrap_${version}_oci.tar" "docker.io/library/karmada-bootstrap:${version//+/_}" "${programs[@]}"
