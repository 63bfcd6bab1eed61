/* owner.h: the number that says who pays for an object. Only accounting knows what it names. */
#ifndef BASE_OWNER_H
#define BASE_OWNER_H

#include <stdint.h>

/* Half the size of a pointer, for slabs that store one for each object. */
typedef uint32_t owner_id;

#define OWNER_NONE 0U

#endif
