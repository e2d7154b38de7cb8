# shellcheck shell=bash
# Sourced by tests/run and tests/bench/run: the Debian packages that they need beyond the demo's.

test_packages=(
  clang
  git
  iproute2
  libbenchmark-dev
  libgtest-dev
  nftables
  prometheus
)
