# shellcheck shell=bash
# Sourced by tests/run and .ci/run: the parts of a test run. Each needs the main build.

run_cpp() {
  say "C++ tests"
  ctest --test-dir "$build" --output-on-failure --no-tests=error
}

# run_python [ARG...]
run_python() {
  need_python test
  say "Python and end-to-end tests"
  RANKSCOPE_BUILD_DIR=$build python -m pytest -q -c "$root/tests/python/pytest.ini" \
    "${@:-$root/tests/python}"
}

# build_sanitized NAME FLAGS
build_sanitized() {
  say "building with $2"
  configure "$build/$1" --log-level=WARNING -DRANKSCOPE_TESTS=ON -DRANKSCOPE_LLVM=OFF \
    -DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_FLAGS="-g1 -fno-omit-frame-pointer $2"
  compile "$build/$1" unit_tests
}

build_sanitizers() {
  build_sanitized asan "-fsanitize=address,undefined -fno-sanitize-recover=all"
  build_sanitized tsan "-fsanitize=thread"
}

run_sanitizers() {
  build_sanitizers
  # The sanitizers of GCC 12 and 13 cannot start under the address randomisation of newer kernels.
  local name fixed_addresses=(setarch "$(uname -m)" --addr-no-randomize)
  "${fixed_addresses[@]}" true || fixed_addresses=()
  for name in asan tsan; do
    say "C++ tests in $build/$name"
    TSAN_OPTIONS="halt_on_error=1 suppressions=$root/tests/cpp/tsan.supp" \
      "${fixed_addresses[@]}" ctest --test-dir "$build/$name" --output-on-failure --no-tests=error
  done
}
