/* Bounds inside a pool, for allocators that carve up one large buffer.
 *
 * Once a piece of an allocation has been marked, kernels under `anywarp exec` may reach only the
 * marked pieces of that allocation. With any other driver these calls do nothing, and return 0. The
 * header needs no library of anywarp's, so a project can copy it. Before glibc 2.34, link with -ldl.
 */
#ifndef ANYWARP_POOL_H
#define ANYWARP_POOL_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __linux__
#include <dlfcn.h>

/* Copies a function of the loaded driver, or null, to `function`. It looks only once. */
static inline void anywarp_find_mark_(const char *name, void **cache, void *function) {
  void *found = __atomic_load_n(cache, __ATOMIC_RELAXED);
  if (!found) {
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    found = driver ? dlsym(driver, name) : NULL;
    /* The cache's own address stands for a driver without the function. */
    found = found ? found : (void *)cache;
    __atomic_store_n(cache, found, __ATOMIC_RELAXED);
  }
  found = found == (void *)cache ? NULL : found;
  memcpy(function, &found, sizeof found);
}
#else
#define anywarp_find_mark_(name, cache, function) ((void)(cache))
#endif

/* Says that `bytes` at `piece` have been handed out. The piece replaces any that it overlaps. Returns
 * a CUresult, which is not 0 if the piece is not inside one allocation. */
static inline int anywarp_mark_allocated(const void *piece, size_t bytes) {
  static void *cache;
  int (*mark)(uint64_t, size_t) = NULL;
  anywarp_find_mark_("anywarpMarkAllocated", &cache, &mark);
  return mark ? mark((uintptr_t)piece, bytes) : 0;
}

/* Says that a piece has been given back. Work that is already queued may still use it. Returns a
 * CUresult, which is not 0 if no piece starts there. */
static inline int anywarp_mark_freed(const void *piece) {
  static void *cache;
  int (*mark)(uint64_t) = NULL;
  anywarp_find_mark_("anywarpMarkFreed", &cache, &mark);
  return mark ? mark((uintptr_t)piece) : 0;
}

#endif
