cmake_minimum_required(VERSION 3.26)
project(tokshard LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
option(TOKSHARD_SANITIZE "Build with AddressSanitizer and UBSan" OFF)
option(TOKSHARD_PORTABLE "Build with no vector code, and an unsigned char" OFF)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module
             OPTIONAL_COMPONENTS Development.SABIModule)
find_package(nanobind CONFIG REQUIRED)

if(TOKSHARD_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -O1 -g1
                      -D_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=address,undefined)
endif()

if(TOKSHARD_PORTABLE)
  add_compile_options(-DTOKSHARD_PORTABLE -funsigned-char)
endif()

# A wheel uses nanobind's split mode, whose stable ABI reaches down to Python 3.11. A plain CMake
# build links nanobind in.
if(SKBUILD_SABI_VERSION)
  set(linkage BACKEND_MODULE nanobind_backend)
endif()

# Each folder of pipeline/kernel is one extension module: engine/ becomes tokshard._engine.
foreach(name engine columns)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS pipeline/kernel/${name}/*.cpp)
  if(sources)
    nanobind_add_module(_${name} ${sources} NOMINSIZE ${linkage})
    target_include_directories(_${name} PRIVATE pipeline/kernel/${name})
    # As one unit it compiles in a quarter of the time, and calls between files are inlined.
    set_target_properties(_${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
    install(TARGETS _${name} LIBRARY DESTINATION tokshard)
  endif()
endforeach()
