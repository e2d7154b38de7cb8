target_sources(rankscope_objects PRIVATE
  encoder.cc
  layout.cc
  message_file.cc
  status.cc
)

# The headers whose types cross between our shared objects: see layout.h.in.
file(GLOB crossing rows.h ../gpu/*.h)
list(APPEND crossing ../record/comm_state.h ../record/drops.h ../record/extension.h
     ../record/publish.h)
set(hashes "")
foreach(header IN LISTS crossing)
  cmake_path(ABSOLUTE_PATH header NORMALIZE)
  file(SHA256 ${header} hash)
  string(APPEND hashes ${hash})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
endforeach()
string(SHA256 layout ${hashes})
string(SUBSTRING v${layout} 0 9 layout)
configure_file(layout.h.in layout.h @ONLY)
