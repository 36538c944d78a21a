# Takes the place of llama-cpp-python's own, which also compiles llama.cpp's tools, for as long again.
# $KERNELS lists the kinds of CPU to compile for. Each is a library of its own, and ggml loads the best at start-up.
cmake_minimum_required(VERSION 3.21)
project(llama_cpp C CXX)

set(KERNELS $ENV{KERNELS})
set(BUILD_SHARED_LIBS ON)
set(GGML_NATIVE OFF)
set(GGML_BACKEND_DL ON)
set(GGML_CPU_ALL_VARIANTS ON)
set(LLAMA_BUILD_MTMD ON)
set(CMAKE_PLATFORM_NO_VERSIONED_SONAME ON) # a wheel has no links, so it would hold each library three times
set(CMAKE_INSTALL_RPATH "$ORIGIN")
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)
add_subdirectory(vendor/llama.cpp EXCLUDE_FROM_ALL)

# Without these, GCC 12 optimizes away the settings for AMX's tiles, and the first prompt dies of SIGILL.
if (TARGET ggml-cpu-sapphirerapids AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    target_compile_options(ggml-cpu-sapphirerapids PRIVATE -fno-tree-dse -fno-dse)
endif()

# Most of these two only loads models and describes their graphs, and optimizing that takes a third of the compile.
# The files that run for every token or pixel keep the full optimization, as does all of ggml.
set(vendored ${CMAKE_CURRENT_SOURCE_DIR}/vendor/llama.cpp)
foreach (target llama mtmd)
    target_compile_options(${target} PRIVATE -Og -w)
endforeach()
file(GLOB busy_files ${vendored}/src/*.cpp ${vendored}/tools/mtmd/*.cpp)
list(FILTER busy_files INCLUDE REGEX "/(llama-(batch|context|graph|hparams|kv-cache|memory|vocab)[^/]*|unicode|mtmd-image)[.]cpp$")
set_source_files_properties(${busy_files} TARGET_DIRECTORY llama mtmd PROPERTIES COMPILE_OPTIONS -O3)

set(libraries llama mtmd ggml ggml-base)
foreach (backend IN LISTS GGML_AVAILABLE_BACKENDS)
    list(APPEND libraries ${backend})
endforeach()
set_target_properties(${libraries} PROPERTIES EXCLUDE_FROM_ALL OFF PUBLIC_HEADER "" PRIVATE_HEADER "")
install(TARGETS ${libraries} LIBRARY DESTINATION llama_cpp/lib)
