// replaced_new.cpp: replaces only the two operators on which the others are built.
#include <cstdlib>
#include <new>

int live_count;

// The offset makes any other operator's block invalid here, and these invalid elsewhere.
void *operator new(std::size_t size)
{
    char *block = static_cast<char *>(std::malloc(size + 48));
    if (block == nullptr)
        throw std::bad_alloc();
    live_count++;
    return block + 48;
}

void operator delete(void *object) noexcept
{
    live_count--;
    std::free(static_cast<char *>(object) - 48);
}
