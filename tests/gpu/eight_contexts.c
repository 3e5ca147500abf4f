// A stand-in for libcuda that gives a worker on one GPU the contexts and memory that it has on eight.
// It is linked to the real library, which supplies every other function.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stddef.h>

enum { EXTRA_CONTEXTS = 7 };
// About what the allreduce probe takes on each GPU, beside the context.
static const size_t BYTES_EACH = (size_t)1536 << 20;

int cuCtxCreate_v2(void **context, unsigned flags, int device);
int cuMemAlloc_v2(unsigned long long *address, size_t bytes);

static int status;

static void start(void) {
  int (*real_init)(unsigned) = dlsym(RTLD_NEXT, "cuInit");
  status = real_init(0);
  for (int made = 0; status == 0 && made < EXTRA_CONTEXTS; made++) {
    void *context;
    unsigned long long address;
    status = cuCtxCreate_v2(&context, 0, 0);
    if (status == 0) {
      status = cuMemAlloc_v2(&address, BYTES_EACH);
    }
  }
}

int cuInit(unsigned flags) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  (void)flags;
  pthread_once(&once, start);
  return status;
}
