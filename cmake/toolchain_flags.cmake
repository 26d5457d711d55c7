set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
# Levels for the files that want their own. A debug build, as for the sanitizers, keeps its level and compiles quickly.
set(ZUBDA_O1 $<$<NOT:$<CONFIG:Debug>>:-O1>)
set(ZUBDA_O3 $<$<NOT:$<CONFIG:Debug>>:-O3>)

# -ffp-contract=off is part of the same-bits contract: only the fused multiply-adds we write are fused.
add_compile_options(-Wall -Wextra -Wshadow -Wno-psabi -ffp-contract=off -fno-math-errno)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  add_compile_options(-Wno-restrict -Wno-maybe-uninitialized)  # False, inside std::string and std::function.
endif()

if(ZUBDA_SANITIZE)
  add_compile_options(-fsanitize=${ZUBDA_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${ZUBDA_SANITIZE})
endif()

find_program(ZUBDA_CCACHE ccache)
if(ZUBDA_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${ZUBDA_CCACHE})
endif()
