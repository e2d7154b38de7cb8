#pragma once

#include <string>

#include "monitor/file.h"

namespace rankscope::monitor {

/// Lets one process on this node hold a key. The kernel frees it however the holder ends, and it
/// needs no folder that all ranks can write.
class NodeLock {
 public:
  explicit NodeLock(const std::string& key);

  /// False only while another process holds the key. Where the lock cannot work it gives true,
  /// since readings twice over are better than none.
  bool TryAcquire();

 private:
  std::string name_;
  Descriptor socket_;
};

}  // namespace rankscope::monitor
