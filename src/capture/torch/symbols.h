#pragma once

#include <dlfcn.h>

/// False if `library` has no symbol of that name.
template <typename Symbol>
bool FindSymbol(void* library, const char* name, Symbol& symbol) {
  symbol = reinterpret_cast<Symbol>(dlsym(library, name));
  return symbol != nullptr;
}
