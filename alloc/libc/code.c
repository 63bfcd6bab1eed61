/* code.c: which file and function an address of code belongs to. */
#include "alloc/libc/code.h"

#include "base/os.h"
#include "base/text.h"
#include "formats/profile_file.h"

#include <string.h>

/* libfaketime allocates while it starts, and its clock_gettime would then start it again. */
void code_find_real_clock(void)
{
    uintptr_t real = module_address(module_of_libc(), "clock_gettime");

    if (real != 0)
        host_read_clock = (__typeof__(clock_gettime) *)real;
}

static void find_build_id(struct host_module *module, const char *notes, const Elf64_Phdr *segment)
{
    size_t alignment = segment->p_align == 8 ? 8 : 4;

    for (size_t at = 0; module->build_id == NULL && at + sizeof(Elf64_Nhdr) < segment->p_filesz;) {
        const Elf64_Nhdr *note = (const void *)(notes + at);
        size_t content = align_up(at + sizeof(*note) + note->n_namesz, alignment);

        at = align_up(content + note->n_descsz, alignment);
        if (at <= segment->p_filesz && note->n_type == NT_GNU_BUILD_ID && note->n_namesz == 4 &&
            memcmp(note + 1, "GNU", 4) == 0) {
            module->build_id = notes + content;
            module->build_id_bytes = note->n_descsz;
        }
    }
}

void code_complete_module(struct host_module *module, struct segments segments)
{
    for (const Elf64_Phdr *each = segments.first; each != segments.end; each++) {
        void *start = (void *)(module->map.l_addr + each->p_vaddr);

        if (each->p_type == PT_DYNAMIC)
            module->map.l_ld = start;
        else if (each->p_type == PT_GNU_EH_FRAME)
            module->unwind_index = start;
        else if (each->p_type == PT_NOTE)
            find_build_id(module, start, each);
    }
    module->is_ours = host_module_holds(module, (uintptr_t)find_build_id);
}

struct walk {
    module_fn *visit; /* If NULL, the module that holds `address` is copied to `argument`. */
    void *argument;
    uintptr_t address;
    size_t passed_count;
};

static int describe(struct dl_phdr_info *info, size_t info_bytes, void *argument)
{
    struct walk *walk = argument;
    const struct segments segments = {info->dlpi_phdr, info->dlpi_phdr + info->dlpi_phnum};
    char *name = walk->passed_count++ == 0 ? "" : (char *)info->dlpi_name;
    struct host_module module = {{.l_addr = info->dlpi_addr, .l_name = name}, .start = UINTPTR_MAX};
    bool holds_address = false;

    (void)info_bytes;
    for (const Elf64_Phdr *each = segments.first; each != segments.end; each++) {
        uintptr_t start = info->dlpi_addr + each->p_vaddr;

        if (each->p_type == PT_LOAD) {
            holds_address |= walk->address - start < each->p_memsz;
            module.start = min_u64(module.start, start);
            module.end = max_u64(module.end, start + each->p_memsz);
        }
    }
    if (walk->visit == NULL && !holds_address)
        return false;
    code_complete_module(&module, segments);
    if (walk->visit != NULL)
        return walk->visit(&module, walk->argument);
    *(struct host_module *)walk->argument = module;
    return true;
}

bool code_walk_to_module(uintptr_t address, struct host_module *module)
{
    return dl_iterate_phdr(describe, &(struct walk){.argument = module, .address = address}) != 0;
}

void code_each_module(module_fn *visit, void *argument)
{
    bool is_locked = walk_begin();

    dl_iterate_phdr(describe, &(struct walk){.visit = visit, .argument = argument});
    walk_end(is_locked);
}

struct naming {
    struct text *text;
    const struct profile_module *file;
    uintptr_t address;
};

/* The name is copied in here, where the loader's lock keeps its module loaded. */
static bool add_name(const struct host_module *loaded, void *argument)
{
    const struct naming *naming = argument;
    const struct profile_module *file = naming->file;

    if (file->build_id_bytes == 0 || loaded->build_id_bytes < file->build_id_bytes ||
        memcmp(loaded->build_id, file->build_id, file->build_id_bytes) != 0)
        return false;

    const struct symbols symbols = module_symbols(&loaded->map);

    for (const Elf64_Sym *each = symbols.first; each != symbols.end; each++) {
        if (ELF64_ST_TYPE(each->st_info) == STT_FUNC && each->st_shndx != SHN_UNDEF &&
            naming->address - each->st_value < each->st_size) {
            text_add(naming->text, "%s", symbols.names + each->st_name);
            break;
        }
    }
    return true;
}

void code_add_function_name(struct text *text, const struct profile_module *file, uintptr_t address)
{
    code_each_module(add_name, &(struct naming){text, file, address});
}
