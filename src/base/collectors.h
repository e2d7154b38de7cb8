#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace rankscope::internal {

/// The entries of a list of endpoints, unchecked. One endpoint gives itself, unchanged.
std::vector<std::string> SplitEndpoints(std::string_view list);

/// Which of `count` collectors a host uses. docs/wire-format.md defines it for other languages.
std::size_t CollectorOfHost(std::string_view host, std::size_t count);

/// The entry that this process uses: its host's, or its own under RANKSCOPE_SPREAD=process.
std::string ChooseEndpoint(std::string_view list, std::optional<int> rank);

std::string HostName();

}  // namespace rankscope::internal
