/* glibc.c: compiles only with a C library that cgmalloc supports. The configure step tries it. */
#include <features.h>

/* uClibc defines these macros too, but as version 2.2. */
#if !defined(__GLIBC__) || __GLIBC__ * 1000 + __GLIBC_MINOR__ < 2034
#error "cgmalloc needs glibc 2.34 or later"
#endif

int main(void)
{
    return 0;
}
