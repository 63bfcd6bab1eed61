/* 1,000 coroutines share four threads. Each has a budget, and every tenth is a runaway. */
#include <cgmalloc.hpp>

#include <condition_variable>
#include <deque>
#include <iostream>
#include <latch>
#include <mutex>
#include <thread>
#include <vector>

namespace
{

/* co_await on it continues on one of its threads. */
class pool : public std::suspend_always
{
public:
    void start(int thread_count)
    {
        while (thread_count-- > 0)
            threads_.emplace_back([this](const std::stop_token &stop) { work(stop); });
    }

    void await_suspend(std::coroutine_handle<> coroutine)
    {
        const std::lock_guard lock(mutex_);

        queue_.push_back(coroutine);
        ready_.notify_one();
    }

private:
    void work(const std::stop_token &stop)
    {
        std::unique_lock lock(mutex_);

        while (ready_.wait(lock, stop, [this] { return !queue_.empty(); })) {
            const std::coroutine_handle<> coroutine = queue_.front();

            queue_.pop_front();
            lock.unlock();
            coroutine.resume();
            lock.lock();
        }
    }

    std::mutex mutex_;
    std::condition_variable_any ready_;
    std::deque<std::coroutine_handle<>> queue_;
    std::vector<std::jthread> threads_;
};

struct task {
    struct promise_type : cgm::promise_base {
        task get_return_object()
        {
            return {};
        }
        auto initial_suspend()
        {
            return keep(std::suspend_never());
        }
        auto final_suspend() noexcept
        {
            return keep(std::suspend_never());
        }
        void return_void()
        {
        }
        void unhandled_exception()
        {
            std::terminate();
        }
    };
};

struct tenant {
    cgm::group budget{"256K"};
    bool is_runaway = false;
    bool has_failed = false;
};

task serve(pool &threads, tenant &client, std::latch &done)
{
    try {
        const cgm::scope scope(client.budget);
        std::vector<std::string> rows;

        while (client.is_runaway || rows.size() < 20) {
            rows.emplace_back(4000, 'x');
            co_await threads;
        }
    } catch (const std::bad_alloc &) {
        client.has_failed = true;
    }
    done.count_down();
}

} // namespace

int main()
try {
    std::vector<tenant> tenants(1000);
    std::latch done(1000);
    pool threads;

    for (size_t i = 0; i < tenants.size(); i++) {
        tenants[i].is_runaway = i % 10 == 0;
        serve(threads, tenants[i], done);
    }
    threads.start(4);
    done.wait();

    int runaways = 0;
    int others = 0;
    uint64_t live_bytes = 0;

    for (const tenant &each : tenants) {
        (each.is_runaway ? runaways : others) += each.has_failed ? 1 : 0;
        live_bytes += each.budget.get(CGM_LIVE);
    }
    std::cout << runaways << " runaways and " << others << " others failed, leaving " << live_bytes
              << " bytes\n";
} catch (const std::exception &error) {
    std::cerr << error.what() << '\n';
    return 1;
}
