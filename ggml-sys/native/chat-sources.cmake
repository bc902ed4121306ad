# The part of llama.cpp's common/ folder that renders chat templates and parses replies. The rest needs an HTTP client.
set(common ${LLAMA_TREE}/common)
file(GLOB chat_sources CONFIGURE_DEPENDS ${common}/chat*.cpp ${common}/json*.cpp ${common}/jinja/*.cpp ${common}/parsers/*.cpp)
list(APPEND chat_sources ${common}/common.cpp ${common}/peg-parser.cpp ${common}/trie.cpp ${common}/unicode.cpp)
set(chat_includes ${common} ${LLAMA_TREE}/vendor)
# Some functions in these files call that rest. Nothing calls them, so the linker drops them.
set(chat_options -ffunction-sections -fdata-sections)
