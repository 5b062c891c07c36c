# The CPU kernels with runner.cpp in place of Python, linked so that an emulator needs no libraries.
add_executable(runner
  ${CMAKE_CURRENT_LIST_DIR}/runner.cpp ${csrc}/common/registry.cpp ${host_sources} ${cpu_sources})
target_compile_definitions(runner PRIVATE STG_ISA=baseline)
target_compile_options(runner PRIVATE -ffp-contract=fast)
target_link_options(runner PRIVATE -static)
