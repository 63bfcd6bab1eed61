/* resize.h: realloc. The object keeps its owner, who is charged or credited the difference. */
#ifndef ALLOC_OBJECT_RESIZE_H
#define ALLOC_OBJECT_RESIZE_H

#include "alloc/object/object.h"

NOINLINE void *object_resize(void *object, size_t size);

FAST_PATH void *object_realloc(void *object, size_t size)
{
    return object == NULL ? object_alloc(size) : object_resize(object, size);
}

#endif
