/* list.h: an intrusive doubly linked list. Zeroed memory is an empty list. */
#ifndef BASE_LIST_H
#define BASE_LIST_H

#include "base/compiler.h"

struct link {
    struct link *next;
    struct link *previous;
};

struct list {
    struct link *first;
    struct link *last;
};

static inline void list_insert(struct list *list, struct link *link, struct link *previous,
                               struct link *next)
{
    link->previous = previous;
    link->next = next;
    *(previous != NULL ? &previous->next : &list->first) = link;
    *(next != NULL ? &next->previous : &list->last) = link;
}

static inline void list_prepend(struct list *list, struct link *link)
{
    list_insert(list, link, NULL, list->first);
}

static inline void list_append(struct list *list, struct link *link)
{
    list_insert(list, link, list->last, NULL);
}

static inline void list_remove(struct list *list, struct link *link)
{
    *(link->previous != NULL ? &link->previous->next : &list->first) = link->next;
    *(link->next != NULL ? &link->next->previous : &list->last) = link->previous;
}

static inline size_t list_length(const struct list *list)
{
    size_t length = 0;

    for (const struct link *link = list->first; link != NULL; link = link->next)
        length++;
    return length;
}

#endif
