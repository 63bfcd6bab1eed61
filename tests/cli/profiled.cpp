// Programs for test_profile.py to profile. The first argument picks one.
#include <cgmalloc.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <dlfcn.h>
#include <link.h>
#include <stdexcept>
#include <string>
#include <sys/mman.h>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>
#include <vector>

#define SITE extern "C" __attribute__((noinline)) // NOLINT(bugprone-macro-parentheses)

// Each instance is a call site of its own, and none is a tail call.
// NOLINTBEGIN(bugprone-macro-parentheses): it defines a function.
#define DEFINE_SITE(name)                                                                          \
    SITE void *name(size_t bytes)                                                                  \
    {                                                                                              \
        void *object = malloc(bytes);                                                              \
        last_site = #name;                                                                         \
        return object;                                                                             \
    }
// NOLINTEND(bugprone-macro-parentheses)

static thread_local const char *volatile last_site;
static const size_t MIB = 1 << 20;

DEFINE_SITE(small_holder)
DEFINE_SITE(large_holder)
DEFINE_SITE(churner)
DEFINE_SITE(first)
DEFINE_SITE(second)
DEFINE_SITE(third)
DEFINE_SITE(to_be_edited) // The tests give it a name that no compiler would.

extern "C" void __register_frame(void *frames);   // NOLINT
extern "C" void __deregister_frame(void *frames); // NOLINT

SITE void *grower(void *object, size_t bytes)
{
    object = realloc(object, bytes);
    last_site = "grower";
    return object;
}

namespace shop
{
template <typename Item> struct Shelf {
    Item *volatile items;

    __attribute__((always_inline)) void stock(size_t count)
    {
        items = new Item[count]; // The line that the table names.
    }
};
} // namespace shop

static void wait_for_input()
{
    puts("ready");
    fflush(stdout);
    getchar();
}

// The churn has the holders' rhythm, to catch a sampler that falls in step.
static void estimate()
{
    for (size_t i = 0; i < 100 * MIB / 32; i++) {
        small_holder(32);
        free(churner(3200));
    }
    for (size_t i = 0; i < 100; i++) {
        large_holder(MIB);
        for (int round = 0; round < 100; round++)
            free(churner(MIB));
    }
}

// Now, the peak and the refusal all differ, and so do the peaks of the two tenants.
static void tenants()
{
    cgm_group acme = cgm_create(cgm_home(), "acme", 0);
    cgm_group other = cgm_create(cgm_home(), "<b>&\"other;", 0);
    cgm_group gone = cgm_create(cgm_home(), "gone", 0);

    cgm_set(acme, CGM_MAX, 10 * MIB);
    cgm_switch(acme);
    free(first(8 * MIB));

    void *buffer = second(3 * MIB);

    if (grower(buffer, 20 * MIB) != nullptr)
        abort();
    grower(buffer, 4 * MIB);
    cgm_transfer(third(MIB), other);
    cgm_switch(gone);
    shop::Shelf<char>().stock(2 * MIB);
    cgm_switch(other);
    to_be_edited(16 * MIB);
    cgm_switch(cgm_home());
    cgm_remove(gone);
    wait_for_input();
}

static std::atomic<void *> plugin_code;

static void use_plugin(const char *path, size_t bytes)
{
    void *plugin = dlopen(path, RTLD_NOW);

    if (plugin == nullptr)
        abort();
    plugin_code = dlsym(plugin, "hold");
    if (bytes != 0)
        reinterpret_cast<void (*)(size_t)>(plugin_code.load())(bytes);
    dlclose(plugin);
}

static void family(char **arguments)
{
    first(MIB);
    use_plugin(arguments[2], 4 * MIB);
    use_plugin(arguments[3], 5 * MIB);
    if (fork() == 0) {
        second(2 * MIB);
        execl(arguments[0], arguments[0], "third", nullptr);
    }
    wait(nullptr);
}

// Calls a function from code that no file holds, with frames registered as a JIT would. The code
// takes the plugin's place if that is free, which it is before the loader has forgotten the plugin.
static void call_from_generated_code()
{
#if defined(__x86_64__)
    static const unsigned char code[] = {0x50, 0xff, 0xd6, 0x59, 0xc3}; // push, call *rsi, pop, ret
#else
    static const uint32_t code[] = {0xa9bf7bfd, 0xd63f0020, 0xa8c17bfd, 0xd65f03c0};
#endif
    auto *page = static_cast<char *>(mmap(plugin_code, sizeof(code), PROT_READ | PROT_WRITE,
                                          MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    auto address = reinterpret_cast<uint64_t>(page + 2048);
    uint64_t frames[] = {12, 0x0000107801'0001, 20 | uint64_t{20} << 32, address, 1, 0};

    memcpy(page, code, sizeof(code));
    mprotect(page, sizeof(code), PROT_READ | PROT_EXEC);
    __builtin___clear_cache(page, page + sizeof(code));
    __register_frame(frames);
    try {
        throw std::runtime_error("libgcc now sorts those frames, and calls malloc under its lock");
    } catch (const std::exception &) {
        reinterpret_cast<void *(*)(size_t, void *(*)(size_t))>(page)(8192, third);
    }
    __deregister_frame(frames);
    munmap(page, sizeof(code));
}

static int allocate_for_module(dl_phdr_info *, size_t, void *)
{
    free(churner(100));
    return 0;
}

static void hazards(const char *plugin)
{
    std::atomic<bool> is_done{false};
    std::vector<std::thread> threads;
    auto repeat = [&](auto step) {
        threads.emplace_back([&is_done, step] {
            do
                step();
            while (!is_done);
        });
    };

    call_from_generated_code();
    repeat(call_from_generated_code);
    repeat([plugin] { use_plugin(plugin, 0); });
    repeat([] { dl_iterate_phdr(allocate_for_module, nullptr); });
    for (int i = 0; i < 40; i++) {
        if (fork() == 0)
            _exit(second(100) == nullptr);

        int status = 0;

        if (wait(&status) < 0 || status != 0)
            abort();
    }
    is_done = true;
    for (auto &thread : threads)
        thread.join();
}

// Prints memory.allocinfo once the plugin is loaded for good, and reads it while it comes and goes.
static void allocinfo(const char *plugin)
{
    static char text[65536];
    std::atomic<bool> is_done{false};

    use_plugin(plugin, MIB);

    std::thread loader([&] {
        for (int i = 0; i < 3000; i++)
            use_plugin(plugin, 0);
        dlopen(plugin, RTLD_NOW);
        is_done = true;
    });

    for (bool is_last = false; !is_last;) {
        is_last = is_done;
        cgm_read(cgm_home(), "memory.allocinfo", text, sizeof(text));
    }
    loader.join();
    fputs(text, stdout);
}

// As a symbolizer may, which holds the loader's lock while it runs a tool.
static int fork_in_a_walk(dl_phdr_info *, size_t, void *)
{
    usleep(50000);
    if (fork() == 0)
        _exit(0);
    return wait(nullptr);
}

// Forks while another thread does something that takes the loader's lock. Each child needs it too.
static void fork_beside(void (*action)(), const char *plugin)
{
    std::atomic<bool> is_done{false};

    alarm(100);
    first(MIB);

    std::thread other([&] {
        while (!is_done)
            action();
    });

    for (int i = 0, status = 0; i < 200; i++) {
        if (fork() == 0) {
            alarm(20);
            use_plugin(plugin, 0);
            _exit(0);
        }
        if (wait(&status) < 0 || status != 0)
            abort();
    }
    dl_iterate_phdr(fork_in_a_walk, nullptr);
    is_done = true;
    other.join();
}

static void read_allocinfo()
{
    static char text[65536];

    cgm_read(cgm_home(), "memory.allocinfo", text, sizeof(text));
}

static void fail_in_new()
{
    static volatile size_t too_many_bytes = SIZE_MAX;

    if (operator new(too_many_bytes, std::nothrow) != nullptr)
        abort();
}

SITE void descend(int depth) // NOLINT(misc-no-recursion)
{
    if (depth == 0)
        first(MIB);
    else
        descend(depth - 1);
    last_site = "descend";
}

// Each tenant needs records of its own.
static void many_tenants()
{
    for (int i = 0; i < 3000; i++) {
        cgm_switch(cgm_create(cgm_home(), nullptr, 0));
        if (first(100) == nullptr)
            abort();
    }
}

int main(int, char **arguments)
{
    const std::string mode = arguments[1];

    if (mode == "estimate")
        estimate();
    else if (mode == "tenants")
        tenants();
    else if (mode == "family")
        family(arguments);
    else if (mode == "hazards")
        hazards(arguments[2]);
    else if (mode == "allocinfo")
        allocinfo(arguments[2]);
    else if (mode == "allocinfo_and_fork")
        fork_beside(read_allocinfo, arguments[2]);
    else if (mode == "new_and_fork")
        fork_beside(fail_in_new, arguments[2]);
    else if (mode == "many_tenants")
        many_tenants();
    else if (mode == "deep")
        descend(atoi(arguments[2])); // NOLINT(cert-err34-c)
    else if (mode == "third")
        third(3 * MIB);
    else
        while (large_holder(MIB) != nullptr)
            continue;
    last_site = "main";
}
