/* cgm_write and cgm_read. Input: "file|text|file|text...", all on one new group. */
#include "tests/fuzz/fuzz.h"

#define TEXT_BYTES 1024

struct settings {
    uint64_t values[CGM_OOM_GROUP + 1];
};

static struct settings settings_of(cgm_group group)
{
    struct settings settings = {0};

    for (cgm_key key = CGM_MIN; key <= CGM_OOM_GROUP; key++)
        settings.values[key] = test_get(group, key);
    return settings;
}

static void require_unchanged(cgm_group group, const struct settings *before)
{
    struct settings now = settings_of(group);

    test_require(memcmp(&now, before, sizeof(now)) == 0);
}

static void write_and_read(cgm_group group, const char *file, const char *text)
{
    struct settings settings = settings_of(group);
    bool is_written = cgm_write(group, file, text) == 0;
    char content[TEXT_BYTES];

    if (!is_written) {
        test_require(errno == ENOTSUP || errno == EPERM || errno == EINVAL || errno == ERANGE ||
                     (errno == EAGAIN && strcmp(file, "memory.reclaim") == 0));
        require_unchanged(group, &settings);
    }

    ssize_t length = cgm_read(group, file, content, sizeof(content));

    if (length < 0) {
        test_require(errno == EPERM || (errno == ENOTSUP && !is_written));
        return;
    }
    test_require(length > 0 && length == (ssize_t)strlen(content) && content[length - 1] == '\n');

    /* What a file says can be written back, and means the same. */
    settings = settings_of(group);
    test_require(cgm_write(group, file, content) == 0 || (errno == EPERM && !is_written));
    require_unchanged(group, &settings);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    cgm_group group = test_group(cgm_home(), CGM_UNLIMITED);

    /* Something for a limit to fall below. */
    test_require(cgm_charge(group, 5000) == 0);
    while (size > 0) {
        char *file = take_text(&data, &size);
        char *text = take_text(&data, &size);

        write_and_read(group, file, text);
        test_libc_free(file);
        test_libc_free(text);
    }
    test_require(cgm_uncharge(group, 5000) == 0 && cgm_remove(group) == 0);
    return 0;
}
