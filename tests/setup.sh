# shellcheck shell=bash
# Sourced by tests/run and tests/bench/run: the Debian packages that they need beyond the demo's.

test_packages=(
  'chromium?' clang dpkg-dev file fonts-dejavu-core git iproute2 libgtest-dev pkg-config prometheus
  'hpcc?' 'lammps?' libopenmpi-dev openmpi-bin
)

# What the benchmarks compare against.
peer_packages=('babeltrace2?' 'liblttng-ust-dev?' 'lttng-tools?' 'prometheus-cpp-dev?')
