/*
 * stand_in.h: defines a function in the place of another library's.
 *
 * These have no default version, so neither the linker nor dlsym sees them. A program is still
 * linked with the library that really has the function, and nobody takes us for that library.
 * The loader does bind references to them: see cmake/cgmalloc.map.
 */
#ifndef ALLOC_LIBC_GLIBC_SHARED_STAND_IN_H
#define ALLOC_LIBC_GLIBC_SHARED_STAND_IN_H

#define STAND_IN_AS(name, version) __asm__(".symver stand_in_" #name ", " #name "@" version);

/* STAND_IN(void *, name, size_t size) { ... } */
#define STAND_IN(type, name, ...)                                                                  \
    STAND_IN_AS(name, "CGMALLOC_STAND_IN")                                                         \
    __attribute__((visibility("default"))) type stand_in_##name(__VA_ARGS__);                      \
    type stand_in_##name(__VA_ARGS__)

/*
 * For the start of a C program. Its plugins may each bring a C++ runtime, an allocator or
 * operators of their own. We could not tell which a call is meant for, so they must not find ours.
 */
void stand_ins_withdraw_if_unused(void);

#endif
