# cmake -S c -B build -DCMAKE_PREFIX_PATH=<where the runtime's include/ and lib/ are> && cmake --build build
# In your own project: add_subdirectory(<this folder> edgeship) and target_link_libraries(<yours> edgeship).
cmake_minimum_required(VERSION 3.18)
project(edgeship_bundle C)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
include(runtime.cmake)

add_library(edgeship STATIC edgeship.c picture.c runtime.c)
target_compile_features(edgeship PRIVATE c_std_99)
target_include_directories(edgeship PUBLIC . PRIVATE ${RUNTIME_INCLUDE})
target_link_libraries(edgeship PUBLIC ${RUNTIME_LIBRARY} ${CMAKE_DL_LIBS} m)

foreach(program example run_tensors)
  add_executable(${program} ${program}.c)
  target_link_libraries(${program} edgeship)
endforeach()
