# Has llama-cpp-python compile only what the local model uses. The Makefile passes it as CMAKE_PROJECT_INCLUDE.
set(LLAVA_BUILD OFF)
if(PROJECT_NAME STREQUAL "llama.cpp")
    set(LLAMA_BUILD_COMMON OFF)
    # The arithmetic is in ggml, which stays fully optimised. This library only arranges it.
    if(NOT MSVC)
        cmake_language(DEFER CALL target_compile_options llama PRIVATE -O1)
    endif()
endif()
