find_path(RUNTIME_INCLUDE onnxruntime_c_api.h PATH_SUFFIXES onnxruntime onnxruntime/core/session REQUIRED)
find_library(RUNTIME_LIBRARY onnxruntime REQUIRED)
