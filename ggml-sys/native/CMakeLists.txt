# One ggml, with llama.cpp and whisper.cpp built on it. whisper.cpp's bundled ggml is never used.
cmake_minimum_required(VERSION 3.18)
project(ggml-turns-native C CXX)

set(LLAMA_TREE "" CACHE PATH "llama.cpp source tree, which also supplies ggml")
set(WHISPER_TREE "" CACHE PATH "whisper.cpp source tree")
option(WITH_LLAMA "Build llama.cpp" ON)
option(WITH_CHAT "Build the chat code of llama.cpp's common/ folder, which needs the patches" OFF)
option(WITH_WHISPER "Build whisper.cpp" ON)

set(BUILD_SHARED_LIBS OFF CACHE BOOL "" FORCE)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib)
set(GGML_CUDA_NCCL OFF CACHE BOOL "")
set(GGML_BLAS OFF CACHE BOOL "")
set(GGML_METAL OFF CACHE BOOL "")
# Only `cmake --build` with the target ggml-device-tests compiles these.
set(GGML_BUILD_DEVICE_TESTS ON CACHE BOOL "")
if (GGML_CUDA)
    # The machine that links may lack the driver and what cuBLAS itself needs.
    add_link_options(LINKER:--allow-shlib-undefined)
endif()

# The shim throws through ggml's C files when host memory runs out.
add_compile_options($<$<COMPILE_LANGUAGE:C>:-fexceptions>)

add_subdirectory(${LLAMA_TREE} llama.cpp EXCLUDE_FROM_ALL)

if (WITH_CHAT)
    include(chat-sources.cmake)
    add_library(llama-chat ${chat_sources} chat-grammar.cpp chat-log.cpp chat-shim.cpp)
    target_include_directories(llama-chat PRIVATE ${chat_includes} ${LLAMA_TREE}/ggml/src)
    target_compile_options(llama-chat PRIVATE ${chat_options} -O2)
    target_compile_features(llama-chat PRIVATE cxx_std_17)
    target_link_libraries(llama-chat PRIVATE llama)
    list(APPEND engines llama-chat)
endif()

if (WITH_LLAMA)
    list(APPEND engines llama)
endif()

if (WITH_WHISPER)
    file(STRINGS ${WHISPER_TREE}/CMakeLists.txt project_line REGEX "^project.* VERSION ")
    string(REGEX MATCH "[0-9]+\\.[0-9.]+" whisper_version "${project_line}")

    add_library(whisper ${WHISPER_TREE}/src/whisper.cpp)
    target_include_directories(whisper PUBLIC ${WHISPER_TREE}/include)
    target_compile_definitions(whisper PRIVATE WHISPER_VERSION="${whisper_version}")
    target_link_libraries(whisper PUBLIC ggml)
    list(APPEND engines whisper)
endif()

add_custom_target(engines ALL)
add_dependencies(engines ${engines} ggml)

# What a program links, in order, one path to a line.
set(targets ${engines} ggml ggml-cpu ggml-base)
if (GGML_CUDA)
    find_package(CUDAToolkit REQUIRED)
    list(INSERT targets -2 ggml-cuda)
    list(APPEND targets CUDA::cublas CUDA::cublasLt CUDA::cudart CUDA::cuda_driver)
endif()
list(TRANSFORM targets REPLACE "(.+)" "$<TARGET_LINKER_FILE:\\1>" OUTPUT_VARIABLE libraries)
if (GGML_OPENMP_ENABLED)
    list(GET OpenMP_C_LIB_NAMES 0 openmp)
    list(APPEND libraries ${OpenMP_${openmp}_LIBRARY})
endif()
list(JOIN libraries "\n" libraries)
file(GENERATE OUTPUT ${CMAKE_BINARY_DIR}/libraries.txt CONTENT "${libraries}\n")
