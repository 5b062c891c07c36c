# The .cu sources, compiled as C++ against the cuda_runtime.h in this folder.
set_source_files_properties(${cuda_sources} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS
  "-xc++;-O1;-fno-strict-aliasing;-Wno-unknown-pragmas;-fsanitize=alignment;-fno-sanitize-recover=all")
stgraph_add_module(_stgraph_shim ${cuda_sources} ${CMAKE_CURRENT_LIST_DIR}/fibers.cpp)
target_include_directories(_stgraph_shim PRIVATE ${CMAKE_CURRENT_LIST_DIR})
target_compile_definitions(_stgraph_shim PRIVATE STG_CUDA_BUILD="host emulation")
target_link_options(_stgraph_shim PRIVATE -fsanitize=alignment)
