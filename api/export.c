/* export.c: a subtree's figures as text, by the code that the command uses. */
#include "formats/export.h"
#include "api/api.h"
#include "base/meta.h"

#include <string.h>

static void write_to_text(void *target, const char *piece, size_t length)
{
    struct text *text = target;
    size_t count = min_u64(length, sub_or_zero(text->size, text->length + 1));

    if (count != 0) {
        memcpy(text->buffer + text->length, piece, count);
        text->buffer[text->length + count] = '\0';
    }
    text->length += length;
}

ssize_t cgm_export(cgm_group group, cgm_export_format format, int depth, char *text, size_t size)
{
    if ((format != CGM_EXPORT_JSON && format != CGM_EXPORT_PROMETHEUS) ||
        (text == NULL && size != 0))
        return api_status(EINVAL);

    int saved_errno = errno;
    struct snapshot snapshot;
    int error = snapshot_take(&snapshot, group, depth < 0 ? CGM_DEPTH_MAX : depth,
                              (struct snapshot_memory){meta_alloc, meta_free});

    if (error != 0)
        return api_status(api_blame_os(error));

    struct text content = text_in(text, size);
    struct writer out = {write_to_text, &content};

    if (format == CGM_EXPORT_JSON)
        export_json(out, &snapshot);
    else
        export_metrics(out, &snapshot, NULL);
    snapshot_release(&snapshot);
    errno = saved_errno;
    return (ssize_t)content.length;
}
