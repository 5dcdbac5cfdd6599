// CMake writes this header in ggml's own build.
#define GGML_VERSION "0.26.0"
#define GGML_COMMIT "unknown"
