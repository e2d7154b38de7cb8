# shellcheck shell=bash
# Sourced by the scripts that test, lint and measure: the Debian packages that they need beyond the
# demo's.

# They start Python hundreds of times, and without byte code each start compiles all it imports.
unset PYTHONDONTWRITEBYTECODE

test_packages=(
  'chromium?' clang dpkg-dev file fonts-dejavu-core git iproute2 libgtest-dev pkg-config prometheus
  'hpcc?' 'lammps?' libopenmpi-dev openmpi-bin
)

# One version of clang-format, since each formats a little differently. clang-tidy 22 skips the
# system's headers, and so takes half the time of 14, which stands in where 22 is not to be had.
lint_packages=(clang-format-14 'clang-tidy-22?' git)

# What the benchmarks compare against.
peer_packages=('babeltrace2?' 'liblttng-ust-dev?' 'lttng-tools?' 'prometheus-cpp-dev?')
