#!/usr/bin/env bash
# Prints the folder that holds a set of programs, and installs them from
# conda-forge first if need be.
#
#   hack/tools.sh kubernetes           from $KUBEBUILDER_ASSETS or $PATH if they have it all
#   hack/tools.sh kubernetes VERSION   exactly that version
#   hack/tools.sh bubblewrap           from $PATH if it is there
#   hack/tools.sh golangci-lint
set -euo pipefail

default_kubernetes=1.34.3
golangci_lint=2.12.2
cache=${XDG_CACHE_HOME:-$HOME/.cache}/karmada-bootstrap

# install NAME PROGRAM PACKAGE...
install() {
  local prefix=$cache/$1 program=$2 conda
  shift 2
  if [ ! -x "$prefix/bin/$program" ]; then
    conda=$(command -v micromamba || command -v mamba || command -v conda) || {
      echo "Cannot install $*: put micromamba, mamba or conda on PATH, or the programs themselves." >&2
      exit 1
    }
    echo "Installing $* into $prefix" >&2
    rm -rf "$prefix"
    "$conda" create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "$@" >&2 || {
      rm -rf "$prefix"
      exit 1
    }
  fi
  echo "$prefix/bin"
}

found() {
  local program
  for program in "$@"; do
    PATH=${KUBEBUILDER_ASSETS:+$KUBEBUILDER_ASSETS:}$PATH command -v "$program" >/dev/null || return 1
  done
}

kubernetes() {
  install "kubernetes-$1" kube-apiserver "kubernetes-server=$1" "kubernetes-client=$1" etcd kubernetes-helm
}

case ${1:-} in
kubernetes)
  if [ -n "${2:-}" ]; then
    kubernetes "$2"
  elif found etcd kube-apiserver kube-controller-manager kubectl helm; then
    echo "${KUBEBUILDER_ASSETS:-$(dirname "$(command -v kube-apiserver)")}"
  else
    # The caller puts this last on PATH, so it supplies only what is missing.
    kubernetes "$default_kubernetes"
  fi
  ;;
bubblewrap)
  if program=$(command -v bwrap); then dirname "$program"; else install bubblewrap bwrap bubblewrap; fi
  ;;
golangci-lint) install "golangci-lint-$golangci_lint" golangci-lint "golangci-lint=$golangci_lint" ;;
*)
  echo "usage: $0 kubernetes [VERSION] | bubblewrap | golangci-lint" >&2
  exit 2
  ;;
esac
