/* Notes the first access of host code to device memory. See `host_accesses.py`.

   g++ calls these functions for each load and store, under -fsanitize=kernel-address. */

#include <execinfo.h>
#include <stddef.h>
#include <stdint.h>

#define LOCAL __attribute__((visibility("hidden")))
#define FRAMES 16

struct watched {
    uintptr_t address, is_write;
    void *stack[FRAMES];
    size_t count;
    struct { uintptr_t start, stop; } ranges[];
} *kerncheck_watched;

static void check(const void *pointer, size_t size, int is_write) {
    struct watched *it = kerncheck_watched;
    uintptr_t address = (uintptr_t)pointer;
    for (size_t at = 0; it && size && at < it->count; ++at)
        if (it->ranges[at].start <= address && address < it->ranges[at].stop) {
            it->count = 0, it->address = address, it->is_write = is_write;
            for (int depth = backtrace(it->stack, FRAMES); depth < FRAMES; ++depth) it->stack[depth] = 0;
        }
}

#define ACCESSES(size) \
    LOCAL void __asan_load##size##_noabort(void *at) { check(at, size, 0); } \
    LOCAL void __asan_store##size##_noabort(void *at) { check(at, size, 1); }
ACCESSES(1) ACCESSES(2) ACCESSES(4) ACCESSES(8) ACCESSES(16)
LOCAL void __asan_loadN_noabort(void *at, size_t size) { check(at, size, 0); }
LOCAL void __asan_storeN_noabort(void *at, size_t size) { check(at, size, 1); }
LOCAL void __asan_handle_no_return(void) {}
LOCAL void __asan_before_dynamic_init(const char *file) {}
LOCAL void __asan_after_dynamic_init(void) {}

/* The linker sends the calls of these here, since the C library is not instrumented. */
#define COPY(name) \
    void *__real_##name(void *, const void *, size_t); \
    LOCAL void *__wrap_##name(void *to, const void *from, size_t size) { \
        return check(from, size, 0), check(to, size, 1), __real_##name(to, from, size); \
    }
COPY(memcpy) COPY(memmove)

void *__real_memset(void *, int, size_t);
LOCAL void *__wrap_memset(void *to, int value, size_t size) {
    return check(to, size, 1), __real_memset(to, value, size);
}
