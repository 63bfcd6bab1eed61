#include "alloc/libc/module.h"

#include <sys/auxv.h>

#define NOT_DEFAULT_VERSION 0x8000

static bool are_equal(const char *a, const char *b)
{
    for (; *a != '\0' && *a == *b; a++)
        b++;
    return *a == *b;
}

bool module_is_ours(const struct link_map *module)
{
    return module->l_ld == own_dynamic_section;
}

/*
 * Neither we nor libc are ever unloaded, so one search is enough, and start-up makes it. A libc
 * that a static program loads later, as iconv does, is not the program's.
 */
static const struct link_map *first_that(bool (*matches)(const struct link_map *),
                                         const struct link_map *_Atomic *found)
{
    static const struct link_map none;
    const struct link_map *module = load_relaxed(found);

    if (module == NULL) {
        for (module = libc_first_map(); module != NULL && !matches(module);)
            module = module->l_next;
        store_relaxed(found, module != NULL ? module : &none);
    }
    return module != &none ? module : NULL;
}

const struct link_map *module_of_ours(void)
{
    static const struct link_map *_Atomic found;

    return first_that(module_is_ours, &found);
}

const struct link_map *module_of_libc(void)
{
    static const struct link_map *_Atomic found;

    return first_that(libc_is_at, &found);
}

bool modules_put_us_before_libc(void)
{
    const struct link_map *module = module_of_libc();

    while (module != NULL && !module_is_ours(module))
        module = module->l_prev;
    return module != NULL;
}

const char *module_file_name(const struct link_map *module)
{
    const char *name = module == libc_first_map() ? "" : module->l_name;

    for (const char *each = name; *each != '\0'; each++)
        name = *each == '/' ? each + 1 : name;
    return name;
}

bool module_is_named(const struct link_map *module, const char *file_name)
{
    return are_equal(module_file_name(module), file_name);
}

struct segments module_segments(const struct link_map *module)
{
    const Elf64_Ehdr *header = (const void *)module->l_addr;

    if (module->l_prev == NULL) {
        const Elf64_Phdr *first = (const void *)getauxval(AT_PHDR);

        return (struct segments){first, first + getauxval(AT_PHNUM)};
    }
    /* Linkers start a library at address 0, with its headers. Prelinking moves it to no base. */
    if (header == NULL)
        return (struct segments){NULL, NULL};

    const Elf64_Phdr *first = (const void *)(module->l_addr + header->e_phoff);

    return (struct segments){first, first + header->e_phnum};
}

/* The value of an entry in the dynamic section, or 0. */
static uintptr_t number_in(const struct link_map *module, Elf64_Sxword tag)
{
    const Elf64_Dyn *entry = module == NULL ? NULL : module->l_ld;

    for (; entry != NULL && entry->d_tag != DT_NULL; entry++) {
        if (entry->d_tag == tag)
            return entry->d_un.d_val;
    }
    return 0;
}

/* The loader adds the base to these addresses, unless the dynamic section is read-only. */
static void *table_in(const struct link_map *module, Elf64_Sxword tag)
{
    uintptr_t address = number_in(module, tag);
    bool lacks_base = address != 0 && (intptr_t)address < (intptr_t)module->l_addr;

    return (void *)(lacks_base ? module->l_addr + address : address);
}

/* ---- What it defines ---- */

/* Symbols from `first_hashed` on are sorted by bucket. An odd hash ends a bucket's run. */
struct gnu_hash {
    uint32_t bucket_count;
    uint32_t first_hashed;
    uint32_t filter_word_count;
    uint32_t filter_shift;
    uint64_t filter[]; /* The buckets follow, and then the hashes. */
};

static const uint32_t *buckets_of(const struct gnu_hash *table)
{
    return (const uint32_t *)(table->filter + table->filter_word_count);
}

static uint32_t hash_at(const struct gnu_hash *table, size_t index)
{
    return buckets_of(table)[table->bucket_count + index - table->first_hashed];
}

/* An empty bucket holds 0. */
static size_t end_of_run(const struct gnu_hash *table, size_t index)
{
    while (index != 0 && hash_at(table, index) % 2 == 0)
        index++;
    return index + (index != 0);
}

static size_t symbol_count(const struct link_map *module)
{
    const struct gnu_hash *table = table_in(module, DT_GNU_HASH);
    const uint32_t *old_table = table_in(module, DT_HASH);
    size_t last_run = 0;

    if (table == NULL)
        return old_table == NULL ? 0 : old_table[1];
    for (size_t i = 0; i < table->bucket_count; i++)
        last_run = max_u64(last_run, buckets_of(table)[i]);
    return end_of_run(table, last_run);
}

struct symbols module_symbols(const struct link_map *module)
{
    Elf64_Sym *first = table_in(module, DT_SYMTAB);
    const char *names = table_in(module, DT_STRTAB);

    if (first == NULL)
        return (struct symbols){0};
    return (struct symbols){first, first + symbol_count(module), names,
                            names + number_in(module, DT_STRSZ)};
}

/* Few modules have only the older kind of hash table, so there we try every symbol. */
Elf64_Sym *module_find(const struct link_map *module, const char *name, const Elf64_Sym *previous)
{
    const struct gnu_hash *table = table_in(module, DT_GNU_HASH);
    Elf64_Sym *symbols = table_in(module, DT_SYMTAB);
    const char *names = table_in(module, DT_STRTAB);
    uint32_t hash = 5381;

    for (const char *each = name; *each != '\0'; each++)
        hash = hash * 33 + (unsigned char)*each;

    size_t first = table == NULL ? 0 : buckets_of(table)[hash % table->bucket_count];
    size_t end = table == NULL ? symbol_count(module) : end_of_run(table, first);

    for (size_t i = previous == NULL ? first : (size_t)(previous - symbols) + 1; i < end; i++) {
        if ((table == NULL || hash_at(table, i) / 2 == hash / 2) &&
            symbols[i].st_shndx != SHN_UNDEF && are_equal(names + symbols[i].st_name, name))
            return &symbols[i];
    }
    return NULL;
}

bool module_is_default(const struct link_map *module, const Elf64_Sym *symbol)
{
    const Elf64_Sym *symbols = table_in(module, DT_SYMTAB);
    const uint16_t *versions = table_in(module, DT_VERSYM);

    return versions == NULL || (versions[symbol - symbols] & NOT_DEFAULT_VERSION) == 0;
}

uintptr_t module_address(const struct link_map *module, const char *name)
{
    const Elf64_Sym *found = NULL;

    for (const Elf64_Sym *each = NULL; (each = module_find(module, name, each)) != NULL;) {
        found = each;
        if (module_is_default(module, each))
            break;
    }
    if (found == NULL)
        return 0;

    uintptr_t address = module->l_addr + found->st_value;

    if (ELF64_ST_TYPE(found->st_info) != STT_GNU_IFUNC)
        return address;

    __typeof__(getauxval) *ask =
        (__typeof__(getauxval) *)module_address(module_of_libc(), "getauxval");

    return ((uintptr_t(*)(uint64_t))address)(ask != NULL ? ask(AT_HWCAP) : 0);
}

function *modules_find_from(const struct link_map *first, const char *name)
{
    FOR_EACH_MODULE (each, first) {
        if (module_defines(each, name))
            return (function *)module_address(each, name);
    }
    return NULL;
}

function *modules_find_wrapped(const char *name)
{
    return modules_find_from(
        modules_put_us_before_libc() ? module_of_ours()->l_next : module_of_libc(), name);
}

function *modules_recall_wrapped(const char *name, function *_Atomic *found)
{
    if (load_relaxed(found) == NULL)
        store_relaxed(found, modules_find_wrapped(name));
    return load_relaxed(found);
}

/* ---- What it takes from others ---- */

/* The relocations name them all. The hash table cannot even count them if nothing is exported. */
bool module_any_import(const struct link_map *module, import_fn *visit, const void *argument)
{
    const Elf64_Sym *symbols = table_in(module, DT_SYMTAB);
    const char *names = table_in(module, DT_STRTAB);
    const Elf64_Rela *calls = table_in(module, DT_JMPREL), *data = table_in(module, DT_RELA);
    size_t call_count = number_in(module, DT_PLTRELSZ) / sizeof(*calls);
    size_t nameless = number_in(module, DT_RELACOUNT); /* They come first, and may be many. */
    size_t count = call_count + number_in(module, DT_RELASZ) / sizeof(*data) - nameless;

    for (size_t i = 0; i < count && names != NULL; i++) {
        const Elf64_Rela *each = i < call_count ? &calls[i] : &data[nameless + i - call_count];
        const Elf64_Sym *symbol = &symbols[ELF64_R_SYM(each->r_info)];
        const struct import import = {module, symbol, names + symbol->st_name,
                                      (uintptr_t *)(module->l_addr + each->r_offset)};

        if (symbol->st_shndx == SHN_UNDEF && visit(&import, argument))
            return true;
    }
    return false;
}

static bool is_named(const struct import *import, const void *name)
{
    return are_equal(import->name, name);
}

bool module_imports(const struct link_map *module, const char *name)
{
    return module_any_import(module, is_named, name);
}
