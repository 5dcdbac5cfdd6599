#include <cudnn.h>

#include <cstdio>

int main() {
  int major = 0, minor = 0, patch = 0;
  cudnnGetProperty(MAJOR_VERSION, &major);
  cudnnGetProperty(MINOR_VERSION, &minor);
  cudnnGetProperty(PATCH_LEVEL, &patch);
  std::printf("compiled against cuDNN %d.%d.%d\n", CUDNN_MAJOR, CUDNN_MINOR, CUDNN_PATCHLEVEL);
  std::printf("running with cuDNN %d.%d.%d\n", major, minor, patch);
}
