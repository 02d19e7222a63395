/* Checks, and the little of the driver API that the tests need, so that they need no toolkit. */
#pragma once

#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(got, want)                                                                        \
    do {                                                                                         \
        long long got_ = (long long)(got), want_ = (long long)(want);                            \
        if (got_ != want_) {                                                                     \
            fprintf(stderr, "%s:%d: %s is %lld, not %lld\n", __FILE__, __LINE__, #got, got_, want_); \
            exit(1);                                                                             \
        }                                                                                        \
    } while (0)

typedef uintptr_t word;
typedef int (*entry_point)(word, word, word, word, word, word);

/* Calls the driver. Every argument is an integer or a pointer, and spare ones do no harm. */
static inline void call_driver(const char *name, word a, word b, word c, word d, word e, word f) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    EXPECT(library != NULL, 1);
    int status = ((entry_point)dlsym(library, name))(a, b, c, d, e, f);
    if (status != 0) {
        fprintf(stderr, "%s gave %d\n", name, status);
        exit(1);
    }
}

#define CU_(name, a, b, c, d, e, f, ...) \
    call_driver(#name, (word)(a), (word)(b), (word)(c), (word)(d), (word)(e), (word)(f))
#define CU(...) CU_(__VA_ARGS__, 0, 0, 0, 0, 0, 0, 0)
