#!/usr/bin/env bash
# Compares the exported API of the working tree with that of a commit, and fails
# if a program written against the commit could break.
set -euo pipefail
cd "$(dirname "$0")/.."
base=${1:?usage: $0 COMMIT}

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
GOBIN=$work go install golang.org/x/exp/cmd/apidiff@v0.0.0-20261121134650-e1094eeca1b5

mkdir "$work/base"
git archive "$base" | tar -x -C "$work/base"
module=$(go list -m)
(cd "$work/base" && "$work/apidiff" -m -w "$work/old" "$module")
"$work/apidiff" -m -w "$work/new" "$module"

"$work/apidiff" -m "$work/old" "$work/new" 2> >(grep -v '^Ignoring internal package' >&2) | tee "$work/report"
if grep -q '^Incompatible changes' "$work/report"; then
  exit 1
fi
echo "The API is compatible with $base."
