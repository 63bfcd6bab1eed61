/* resize.h: realloc. The object keeps its owner, who is charged or credited the difference. */
#ifndef ALLOC_OBJECT_RESIZE_H
#define ALLOC_OBJECT_RESIZE_H

#include "alloc/object/object.h"

/* `object` is not NULL. */
NOINLINE void *object_resize(void *object, size_t size);

#endif
