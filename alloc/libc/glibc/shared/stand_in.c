#include "alloc/libc/glibc/shared/stand_in.h"

#include "alloc/libc/redirect.h"

static bool is_stand_in(const struct link_map *ours, const Elf64_Sym *symbol)
{
    return symbol != NULL && symbol->st_shndx != SHN_UNDEF && !module_is_default(ours, symbol);
}

/* A module that has seen a weak reference bound to us may yet bind its calls, lazily. */
static bool expects_one(const struct import *import, const void *ours)
{
    return ELF64_ST_BIND(import->symbol->st_info) == STB_WEAK &&
           is_stand_in(ours, module_find(ours, import->name, NULL));
}

static void withdraw(const struct link_map *ours)
{
    const struct symbols symbols = module_symbols(ours);

    for (Elf64_Sym *each = symbols.first; each != symbols.end; each++) {
        if (is_stand_in(ours, each))
            each->st_value = 0;
    }
}

void stand_ins_withdraw_if_unused(void)
{
    const struct link_map *ours = module_of_ours();

    FOR_EACH_MODULE (each, libc_first_map()) {
        if (each != ours &&
            (module_defines(each, "mallocx") || module_any_import(each, expects_one, ours)))
            return;
    }
    redirect_symbols(ours, withdraw);
}
