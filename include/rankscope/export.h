#pragma once

/// Marks what the shared libraries export. Everything else in them is hidden.
#define RANKSCOPE_API __attribute__((visibility("default")))

/// An exported function on the recording path: called without the PLT's extra jump where possible.
#if defined(__GNUC__) && !defined(__clang__) && !defined(__CUDACC__)
#define RANKSCOPE_HOT_API __attribute__((visibility("default"), noplt))
#else
#define RANKSCOPE_HOT_API RANKSCOPE_API
#endif
