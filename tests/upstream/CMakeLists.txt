# A program that renders prompts with an unpatched llama.cpp, for scripts/test-upstream.sh.
cmake_minimum_required(VERSION 3.18)
project(unpatched-prompts CXX)

include(../../ggml-sys/native/chat-sources.cmake)
add_executable(prompts prompts.cpp ${chat_sources} ${common}/log.cpp)
target_include_directories(prompts PRIVATE ${chat_includes} ${LLAMA_TREE}/include ${LLAMA_TREE}/ggml/include)
target_compile_features(prompts PRIVATE cxx_std_17)
target_compile_options(prompts PRIVATE ${chat_options} -w)
# With no model, nothing calls the engine, so it need not be built.
target_link_options(prompts PRIVATE -no-pie -pthread LINKER:--gc-sections,--unresolved-symbols=ignore-all)
