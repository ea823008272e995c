// Launches an exported kernel from C. It needs libkiln_runtime.so and the GPU's driver.
#include <stdio.h>
#include <stdlib.h>

#include "blas.h"

enum { kCapacity = 1 << 16, kSkipped = 77 };

static void must(KilnStatus status) {
  if (status == KILN_OK) return;
  fprintf(stderr, "%s\n", kiln_last_error());
  exit(status == KILN_NO_DEVICE ? kSkipped : EXIT_FAILURE);
}

static float* upload(KilnDevice* device, const float* values) {
  void* address = NULL;
  must(kiln_allocate(device, kCapacity * sizeof(float), &address));
  must(kiln_upload(device, address, values, kCapacity * sizeof(float)));
  return address;
}

// Runs on elements [first, first + count), and checks the whole array.
static bool saxpy_is_right(KilnDevice* device, int first, int count) {
  static float values[kCapacity];
  for (int i = 0; i < kCapacity; ++i) values[i] = (float)i;
  float* x = upload(device, values);
  float* y = upload(device, values);

  const KilnGrid grid = {kiln_device_multiprocessors(device), 1, 1};
  must(blas_saxpy(device, NULL, grid, 2.0F, x + first, y + first, count));
  must(kiln_download(device, values, y, sizeof values));
  kiln_free(device, x);
  kiln_free(device, y);

  bool is_right = true;
  for (int i = 0; i < kCapacity; ++i) {
    is_right &= values[i] == (float)(i >= first && i < first + count ? 3 * i : i);
  }
  printf("saxpy of %d elements from %d: %s\n", count, first, is_right ? "ok" : "WRONG");
  return is_right;
}

int main(void) {
  KilnDevice* device = NULL;
  must(kiln_device_open(NULL, &device));
  printf("device: %s\n", kiln_device_target(device));
  must(blas_preload(device));
  const bool is_right = saxpy_is_right(device, 0, 50000) && saxpy_is_right(device, 3, 1001) &&
                        saxpy_is_right(device, 0, 0);
  kiln_device_close(device);
  return is_right ? EXIT_SUCCESS : EXIT_FAILURE;
}
