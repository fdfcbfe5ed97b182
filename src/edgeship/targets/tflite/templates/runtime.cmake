find_path(RUNTIME_INCLUDE tensorflow/lite/c/c_api.h REQUIRED)
find_library(RUNTIME_LIBRARY NAMES tensorflowlite_c tensorflow-lite REQUIRED)
