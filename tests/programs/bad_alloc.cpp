// bad_alloc.cpp: every form of new under CGMALLOC_MAX=64M.
//
// It names no symbol of the library, not even malloc, so it also shows whether a
// way of linking keeps the library when the linker sees no need for it.
#include <cstdint>
#include <cstdio>
#include <new>

#include "check.h"

namespace
{

constexpr std::size_t budget_bytes = std::size_t{64} << 20;
constexpr std::size_t block_bytes = std::size_t{64} << 10;

struct Plain {
    Plain *next;
    char padding[block_bytes - sizeof(void *)];
};

struct Small {
    Small *next;
    char padding[256 - sizeof(void *)];
};

struct alignas(4096) Aligned {
    Aligned *next;
    char padding[block_bytes - sizeof(void *)];
};

// Owns the blocks that it is given, and needs no memory to do so.
template <typename Block> class Hoard
{
public:
    ~Hoard()
    {
        while (head != nullptr) {
            Block *next = head->next;
            delete head;
            head = next;
        }
    }

    bool keep(Block *block)
    {
        if (block == nullptr)
            return false;
        CHECK(reinterpret_cast<std::uintptr_t>(block) % alignof(Block) == 0);
        block->next = head;
        head = block;
        held_bytes += sizeof(Block);
        CHECK(held_bytes <= budget_bytes);
        return true;
    }

    void fill_until_bad_alloc()
    {
        try {
            for (;;)
                CHECK(keep(new Block));
        } catch (const std::bad_alloc &) {
            return;
        }
    }

    bool within_5_percent_of_budget() const
    {
        return held_bytes >= budget_bytes / 100 * 95;
    }

private:
    Block *head = nullptr;
    std::size_t held_bytes = 0;
};

template <typename Block> void new_throws_bad_alloc_near_the_budget()
{
    Hoard<Block> hoard;
    hoard.fill_until_bad_alloc();
    CHECK(hoard.within_5_percent_of_budget());
}

template <typename Block> void nothrow_new_gives_null_near_the_budget()
{
    Hoard<Block> hoard;
    while (hoard.keep(new (std::nothrow) Block)) {
    }
    CHECK(hoard.within_5_percent_of_budget());
}

template <typename Block> void array_new_of_more_than_the_budget_throws()
{
    bool thrown = false;
    try {
        Block *volatile blocks = new Block[budget_bytes / sizeof(Block) + 1];
        delete[] blocks;
    } catch (const std::bad_alloc &) {
        thrown = true;
    }
    CHECK(thrown);
}

char *spare;

void release_spare()
{
    delete[] spare;
    spare = nullptr;
    std::set_new_handler(nullptr);
}

// Half the budget starts out as the spare, so only the handler can make room for the hoard.
template <typename Block> void what_the_new_handler_frees_can_be_allocated()
{
    spare = new char[budget_bytes / 2];
    std::set_new_handler(release_spare);
    new_throws_bad_alloc_near_the_budget<Block>();
    CHECK(spare == nullptr);
}

// Each step needs the whole budget, so each shows that the program carried on after the last.
template <typename Block> void check_every_form()
{
    new_throws_bad_alloc_near_the_budget<Block>();
    nothrow_new_gives_null_near_the_budget<Block>();
    array_new_of_more_than_the_budget_throws<Block>();
    what_the_new_handler_frees_can_be_allocated<Block>();
}

} // namespace

int main()
{
    check_every_form<Plain>();
    check_every_form<Small>();
    check_every_form<Aligned>();
    std::puts("bad_alloc at the budget");
}
