#!/usr/bin/env bash
# Builds and unit-tests against the newest client-go that this Go can build. It
# works on a copy of go.mod.
#
#   hack/newest.sh [PACKAGE...]
set -euo pipefail
cd "$(dirname "$0")/.."
export GOTOOLCHAIN=local

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
modfile=-modfile=$work/go.mod
runtime=sigs.k8s.io/controller-runtime

# releases MODULE prints the newest first.
releases() { go list -m -versions "$1" | tr ' ' '\n' | grep -E '^v0\.[0-9]+\.[0-9]+$' | sort -rV; }
runtimes=$(releases $runtime)

for version in $(releases k8s.io/client-go); do
  # controller-runtime compiles against one minor version of client-go: 0.23 against 0.35, and so on.
  IFS=. read -r _ minor _ <<<"$version"
  paired=$(grep -m1 "^v0\.$((minor - 12))\." <<<"$runtimes" || true)
  cp go.mod go.sum "$work"
  if go get "$modfile" k8s.io/{client-go,api,apimachinery,cluster-bootstrap,component-helpers}@"$version" ${paired:+"$runtime@$paired"} 2>"$work/log"; then
    packages=$(go list "${@:-./...}")
    if [ -n "$paired" ]; then
      echo "Testing with client-go $version and controller-runtime $paired"
    else
      users=$(go list -test -f '{{range .Deps}}{{$.ImportPath}} {{.}}{{"\n"}}{{end}}' "${@:-./...}" | grep " $runtime" | cut -d' ' -f1 | sed 's/\.test$//' | sort -u || true)
      packages=$(grep -vxF "$users" <<<"$packages")
      echo "Testing with client-go $version. It has no controller-runtime yet, so these are left out:" $users
    fi
    # shellcheck disable=SC2086 # One word for each flag and package.
    go test "$modfile" -mod=mod -short ${TEST_FLAGS:-} $packages
    exit
  fi
  # Any other failure must not pass for "too new".
  grep -q 'requires go >=' "$work/log" || { cat "$work/log" >&2; exit 1; }
  echo "client-go $version needs a newer Go"
done
echo "Found no version of client-go" >&2
exit 1
