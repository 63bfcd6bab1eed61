/* Names and paths. Input: "name|path". */
#include "tests/fuzz/fuzz.h"

#include <locale.h>
#include <wchar.h>

#define PATH_BYTES ((CGM_NAME_MAX + 1) * (CGM_DEPTH_MAX + 1))

/* By the C library's decoder, which is not ours. */
static bool is_valid_name(const char *name)
{
    wchar_t characters[CGM_NAME_MAX + 1];
    size_t count = mbstowcs(characters, name, ARRAY_COUNT(characters));

    if (count == 0 || count == (size_t)-1 || strcmp(name, ".") == 0 || strcmp(name, "..") == 0)
        return false;
    for (size_t i = 0; i < count; i++) {
        wchar_t c = characters[i];

        if (c == '/' || c < ' ' || (c >= 0x7F && c <= 0x9F) || c > 0x10FFFF)
            return false;
    }
    return true;
}

static void require_found_by_its_path(cgm_group group)
{
    char path[PATH_BYTES];
    char start[8];
    ssize_t length = cgm_path(group, path, sizeof(path));

    test_require(length == (ssize_t)strlen(path) && cgm_find(group, path) == group);
    test_require(cgm_path(group, start, sizeof(start)) == length);
    test_require(strlen(start) == min_u64((size_t)length, sizeof(start) - 1));
}

static cgm_group create(cgm_group parent, const char *name)
{
    char stored[CGM_NAME_MAX + 1];
    bool is_valid = is_valid_name(name);
    cgm_group group = cgm_create(parent, name, 0);

    if (strlen(name) > CGM_NAME_MAX) {
        test_require(group == 0 && errno == ENAMETOOLONG);
    } else if (!is_valid) {
        test_require(group == 0 && errno == EINVAL);
    } else {
        test_require(cgm_name(group, stored, sizeof(stored)) > 0 && strcmp(stored, name) == 0);
        test_require(cgm_find(parent, name) == group);
        test_require(cgm_create(parent, name, 0) == 0 && errno == EEXIST);
        require_found_by_its_path(group);
    }
    return group;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static cgm_group parent;

    if (parent == 0) {
        test_require(setlocale(LC_CTYPE, "C.UTF-8") != NULL);
        parent = cgm_create(cgm_create(cgm_root(), "a", 0), "b", 0);
        test_require(parent != 0);
    }

    char *name = take_text(&data, &size);
    char *path = take_text(&data, &size);
    cgm_group group = create(parent, name);
    cgm_group found = cgm_find(parent, path);

    if (found != 0)
        require_found_by_its_path(found);
    else
        test_require(errno == ENOENT || errno == EINVAL || errno == ENAMETOOLONG);
    test_require(group == 0 || cgm_remove(group) == 0);

    test_libc_free(name);
    test_libc_free(path);
    return 0;
}
