/*
 * stock.pml: taking back byte stocks, as accounting/stock does it. Inlines bear the C functions' names.
 *
 * Two threads allocate and free for two tenants under one parent. Each thread has one slot, so a
 * change of tenant evicts. Spin tries every order of their steps, and checks that:
 *   never over    live bytes stay within every max;
 *   never early   a refused request did not fit beside objects and calls that succeed;
 *                 (or that paid from a stock, and give it back when the ceiling refuses them);
 *   the books     at rest, usage is live bytes plus stocks, and closed stocks are empty;
 *   no deadlock   both threads finish.
 *
 * A thread's stores to `used` wait in a store buffer, while its later loads go ahead. All else
 * that is shared is sequentially consistent in the C code, or under a lock.
 *
 * With NOFAIL, the first thread starts in a no-fail scope and may leave it before any call. "Never
 * over" then means that each malloc outside the scope fitted at some moment of its call. Count-only
 * groups and overdrafts use the same stocks. A drain for a cramped stock is like any other drain.
 *
 * Left out: removal, fork, reserves, the growth of the window, and hosts without membarrier.
 * Each WITHOUT_ macro takes away one safeguard, and the check must then fail.
 */

#ifndef EXTRA_CALLS
#define EXTRA_CALLS 0 /* On top of those that init asks for. Each costs about ten times more. */
#endif

#if defined(WITHOUT_CLOSING_AT_THE_CROSSING) || defined(WITHOUT_CLOSING_AT_THE_END_OF_THE_SCOPE)
#define NOFAIL 1
#elif !defined(NOFAIL)
#define NOFAIL 0
#endif

#define THREADS 2
#define TENANT_A 0
#define TENANT_B 1
#define PARENT 2
#define NOBODY 3

#define MAX_OF(level) (level == TENANT_A -> 3 : (level == PARENT && !NOFAIL -> 4 : 100))
#define IS_WITHIN(tenant, level) (tenant == level || (level == PARENT && tenant != NOBODY))
#define WINDOW 2 /* Also the page stock's batch. */
#define POISON 1000

mtype = { FAIR, EARLY, DEPENDS };

typedef byte_stock {
    short used;     /* As its own thread sees it. */
    short used_out; /* As other threads see it. */
    short used_max = -POISON;
    short used_min = POISON;
    short granted;
    byte owner = TENANT_A;
    bool has_grant;
    bool may_overrun;
    bool locked
};

byte_stock stock[THREADS];
chan store_buffer[THREADS] = [4] of { short };

short page_stock[2];
bool page_grant[2];
short usage[3];
short grants[3];
byte suspended = NOBODY;
bool drain_locked;
bool ceiling_has_refused; /* It refuses the memory of any one request. */

/* In place of the count of openings: the level that a thread watches, until a grant changes. */
byte unchanged[THREADS] = NOBODY;

/* The observer's own variables, which the protocol never reads. */
short live[3];       /* From malloc's return until free is called. */
short held[3];       /* From malloc's return until free's. */
byte asking[THREADS]; /* The size of a malloc in progress, and its tenant. */
byte asking_for[THREADS];
mtype verdict[THREADS] = FAIR; /* On the thread's latest refusal by the counters. */
bool must_succeed[THREADS];
short least_live[THREADS]; /* With NOFAIL: the lowest `live` during the malloc in progress. */

/* Named, so that a failed assertion says which promise was broken. */
bool never_over = true;
bool never_early = true;
bool books_balance = true;

#define mine stock[me]
#define other (1 - me)
#define IS_OVER (usage[TENANT_A] > MAX_OF(TENANT_A))

/* ---- Memory ---- */

inline flush_one(thread)
{
    store_buffer[thread] ? stock[thread].used_out
}

inline flush_all(thread)
{
    do
    :: nempty(store_buffer[thread]) -> flush_one(thread)
    :: empty(store_buffer[thread]) -> break
    od;
    skip
}

inline move_used(delta)
{
    d_step {
        if
        :: len(store_buffer[me]) == 4 -> flush_one(me)
        :: else
        fi;
        mine.used = mine.used + delta;
        store_buffer[me] ! mine.used
    }
}

/* `used` is read only under this lock, so the stores that unlocking publishes may go out now. */
inline lock_own_stock()
{
    d_step { !mine.locked -> mine.locked = true; flush_all(me) }
}

inline spend(delta)
{
    mine.used = mine.used + delta;
    mine.used_out = mine.used
}

/* ---- accounting/ledger/page_counter.c: all levels change in one transaction. ---- */

#define add_to_levels(counts, group, delta) \
    counts[group] = counts[group] + (delta); \
    counts[PARENT] = counts[PARENT] + (delta); \
    assert(counts[group] >= 0)

inline page_counter_try_charge(amount)
{
    if
    :: usage[tenant] + amount > MAX_OF(tenant) -> refuser = tenant
    :: else ->
        if
        :: usage[PARENT] + amount > MAX_OF(PARENT) -> refuser = PARENT
        :: else -> add_to_levels(usage, tenant, (is_trial -> 0 : amount)); refuser = NOBODY
        fi
    fi
}

/* ---- grant.c ---- */

inline count_at_level(level, delta)
{
    d_step {
        grants[level] = grants[level] + delta;
        assert(grants[level] >= 0);
        unchanged[other] = (unchanged[other] == level -> NOBODY : unchanged[other])
    }
}

inline count_grant(group, delta)
{
    count_at_level(group, delta);
    count_at_level(PARENT, delta)
}

/* The room is an estimate, so any answer is possible unless a drain or an overrun forbids it. */
inline grant_terms()
{
    if
    :: atomic {
            !IS_WITHIN(tenant, suspended) && (!IS_OVER || (mine.may_overrun && is_nofail)) ->
            ok = true;
            is_overrun = IS_OVER
        }
    :: ok = false
    fi
}

/* ---- page_stock.c. Its callers hold a grant, which hides the order of their steps. ---- */

inline grant_for()
{
    if
    :: !page_grant[tenant] -> page_grant[tenant] = true; count_grant(tenant, 1)
    :: else
    fi
}

inline page_stock_take()
{
    grant_for();
    if
    :: page_stock[tenant] < amount_wanted ->
        batch = amount_wanted - page_stock[tenant];
        batch = (batch < WINDOW -> WINDOW : batch);
        page_counter_try_charge(batch);
        page_stock[tenant] = page_stock[tenant] + (refuser == NOBODY -> batch : 0);
        batch = 0;
        refuser = NOBODY
    :: else
    fi;
    ok = page_stock[tenant] >= amount_wanted;
    page_stock[tenant] = page_stock[tenant] - (ok -> amount_wanted : 0)
}

inline page_stock_put(surplus)
{
    grant_for();
    page_stock[tenant] = page_stock[tenant] + surplus;
    if
    :: page_stock[tenant] > WINDOW ->
        add_to_levels(usage, tenant, WINDOW / 2 - page_stock[tenant]);
        page_stock[tenant] = WINDOW / 2
    :: else
    fi
}

inline page_stocks_visit(group)
{
    if
    :: d_step {
            IS_WITHIN(group, drained) && page_grant[group] ->
            add_to_levels(usage, group, -page_stock[group]);
            page_stock[group] = 0;
            page_grant[group] = false
        };
        count_grant(group, -1)
    :: else
    fi
}

/* ---- byte_stock.c ---- */

#define balance (mine.granted - mine.used)

inline byte_stock_try_charge()
{
    move_used(bytes);
    if
    :: d_step { mine.used <= mine.used_max -> ok = true }
    :: d_step { mine.used > mine.used_max -> ok = false }; move_used(-bytes)
    fi
}

inline byte_stock_close(thread)
{
    atomic {
        /* Only this load can tell how far the buffer has drained, so it is decided here. */
        do
        :: nempty(store_buffer[thread]) -> flush_one(thread)
#ifdef WITHOUT_WAITING_FOR_UNDO
        :: break
#else
        :: stock[thread].used_out <= stock[thread].granted -> break
#endif
        od;
        if
        :: stock[thread].used_out < stock[thread].granted ->
            add_to_levels(usage, stock[thread].owner,
                          stock[thread].used_out - stock[thread].granted)
        :: else
        fi;
        stock[thread].granted = stock[thread].used_out;
        stock[thread].used_max = -POISON;
        stock[thread].used_min = POISON;
        stock[thread].may_overrun = false
    };
    if
    :: d_step { stock[thread].has_grant -> stock[thread].has_grant = false };
        count_grant(stock[thread].owner, -1)
    :: else
    fi
}

/* Opens the stock, or closes it and clears `ok`. */
inline prepare()
{
    grant_terms();
    if
    :: ok && !mine.has_grant ->
        count_grant(tenant, 1);
        mine.has_grant = true;
#ifndef WITHOUT_ASKING_AGAIN
        grant_terms()
#endif
    :: else
    fi;
    if
    :: ok
    :: else -> byte_stock_close(me)
    fi
}

inline publish_bounds()
{
    if
    :: balance > WINDOW ->
        if
        :: is_overrun -> add_to_levels(usage, tenant, WINDOW / 2 - balance)
        :: else -> page_stock_put(balance - WINDOW / 2)
        fi;
        mine.granted = mine.used + WINDOW / 2
    :: else
    fi;
    mine.used_max = mine.granted;
    mine.used_min = mine.granted - WINDOW
}

inline byte_stock_refill()
{
    prepare();
    if
    :: ok ->
        d_step {
            if
            :: balance < bytes ->
                amount_wanted = bytes - balance + WINDOW / 2;
                page_stock_take();
                mine.granted = mine.granted + (ok -> amount_wanted : 0);
                amount_wanted = 0
            :: else
            fi;
            if
            :: ok -> spend(bytes); publish_bounds()
            :: else
            fi
        };
        if
        :: !ok -> byte_stock_close(me)
        :: else
        fi
    :: else
    fi
}

inline claim_from_drain()
{
    lock_own_stock();
    d_step {
        if
#ifndef WITHOUT_HONOURING_PAID_CHARGE
        :: !mine.has_grant && balance == bytes -> spend(bytes); ok = true
#endif
        :: else
        fi;
        mine.locked = false
    }
}

inline byte_stock_trim()
{
    prepare();
    if
    :: d_step { ok -> publish_bounds() }
    :: else
    fi
}

/* A charge that may pass max. */
inline charge_past_limit(amount)
{
    crossed_limit = !IS_OVER;
    add_to_levels(usage, tenant, amount);
    crossed_limit = crossed_limit && IS_OVER
}

inline byte_stock_overrun()
{
    mine.may_overrun = true;
    prepare();
    if
    :: d_step {
            ok ->
            if
            :: is_overrun && balance == 0 -> charge_past_limit(1); mine.granted++
            :: else
            fi;
            publish_bounds()
        }
    :: else
    fi
}

/* ---- thread_stock.c ---- */

inline occupy()
{
    byte_stock_close(me);
    d_step { mine.owner = tenant; mine.used = 0; mine.used_out = 0; mine.granted = 0 }
}

/* ---- drain.c ---- */

#define HAS_GRANT(thread) \
    (stock[thread].has_grant && IS_WITHIN(stock[thread].owner, drained))

inline close_grants(thread)
{
    d_step { !stock[thread].locked -> stock[thread].locked = true };
    if
    :: HAS_GRANT(thread) -> byte_stock_close(thread)
    :: else
    fi;
    stock[thread].locked = false
}

inline poison_grants(thread)
{
    d_step { !stock[thread].locked -> stock[thread].locked = true; ok = HAS_GRANT(thread) };
    if
    :: ok ->
        stock[thread].used_max = -POISON;
        stock[thread].used_min = POISON
    :: else
    fi;
    stock[thread].locked = false
}

inline suspend_and_drain()
{
    suspended = drained;
    if
    :: grants[drained] != 0 ->
        close_grants(me);
        poison_grants(other);
        if
        :: ok ->
#ifndef WITHOUT_BARRIER
            d_step { flush_all(other) };
#endif
            close_grants(other)
        :: else
        fi;
        page_stocks_visit(TENANT_A);
        page_stocks_visit(TENANT_B)
    :: else
    fi
}

/* A refusal may rest on the other thread's malloc in progress only if that one succeeds. */
inline try_exact_charge()
{
    d_step {
        page_counter_try_charge(bytes);
        if
        :: refuser == NOBODY || held[refuser] + bytes > MAX_OF(refuser) -> verdict[me] = FAIR
        :: else ->
            verdict[me] = (IS_WITHIN(asking_for[other], refuser) &&
                           held[refuser] + asking[other] + bytes > MAX_OF(refuser)
                           -> DEPENDS : EARLY)
        fi
    }
}

/* With the first try, which is try_counters'. */
inline drain_and_charge()
{
    try_exact_charge();
    if
    :: refuser == NOBODY -> goto decided
    :: else
    fi;
    if
    :: d_step { grants[refuser] == 0 -> drained = refuser; unchanged[me] = refuser };
        try_exact_charge();
        if
        :: refuser == NOBODY || unchanged[me] == refuser -> goto decided
        :: else -> unchanged[me] = NOBODY
        fi
    :: else
    fi;

    d_step { !drain_locked -> drain_locked = true };
    do
    :: drained = refuser;
        suspend_and_drain();
        try_exact_charge();
        if
        :: refuser == NOBODY || IS_WITHIN(refuser, drained) -> break
        :: else
        fi
    od;
    suspended = NOBODY;
    drain_locked = false;
decided:
    atomic { ok = refuser == NOBODY; refuser = NOBODY; drained = NOBODY; unchanged[me] = NOBODY }
}

/* ---- charge.c and alloc/object/object.h ---- */

inline follow_up()
{
    if
#ifndef WITHOUT_CLOSING_AT_THE_CROSSING
    :: crossed_limit && IS_OVER ->
        d_step { !drain_locked -> drain_locked = true; drained = TENANT_A };
        suspend_and_drain();
        suspended = NOBODY;
        d_step { drain_locked = false; drained = NOBODY }
#endif
    :: else
    fi;
    crossed_limit = false
}

/* The first round charges the request, and the second is byte_stock_overrun. */
inline commit_past_limit()
{
    d_step { charge_past_limit(bytes); is_trial = false; is_stocked = false };
    do
    :: follow_up();
        if
        :: !is_stocked -> lock_own_stock(); byte_stock_overrun(); mine.locked = false;
            is_stocked = true
        :: break
        fi
    od;
    atomic { ok = true; is_stocked = false }
}

inline overdraft_close_stocks()
{
    lock_own_stock();
    if
#ifndef WITHOUT_CLOSING_AT_THE_END_OF_THE_SCOPE
    :: mine.may_overrun -> byte_stock_close(me)
#endif
    :: else
    fi;
    mine.locked = false
}

inline uncharge_own_stock()
{
    move_used(-bytes);
    if
    :: mine.used < mine.used_min -> lock_own_stock(); byte_stock_trim(); mine.locked = false
    :: else
    fi
}

/* Step 2 of acquire. If the ceiling refuses, charge_cancel gives back what a stock has paid. */
inline memory_insist(is_prepaid)
{
    if
    :: d_step { !ceiling_has_refused -> ceiling_has_refused = true; no_memory = true };
        if
        :: is_prepaid -> uncharge_own_stock()
        :: else
        fi;
        d_step { ok = false; is_trial = false };
        goto returning
    :: skip
    fi
}

inline observe_malloc()
{
    if
    :: no_memory
    :: ok ->
        add_to_levels(live, tenant, bytes);
        add_to_levels(held, tenant, bytes);
        never_over = (NOFAIL -> is_nofail || least_live[me] + bytes <= MAX_OF(tenant)
                      : live[tenant] <= MAX_OF(tenant) && live[PARENT] <= MAX_OF(PARENT));
        assert(never_over)
    :: else ->
        never_early = verdict[me] != EARLY && !must_succeed[me];
        assert(never_early);
        must_succeed[other] = must_succeed[other] || verdict[me] == DEPENDS
    fi;
    verdict[other] = (verdict[other] != DEPENDS -> verdict[other] : (ok || no_memory -> FAIR : EARLY));
    no_memory = false;
    verdict[me] = FAIR;
    must_succeed[me] = false;
    least_live[me] = 0;
    asking[me] = 0;
    asking_for[me] = 0
}

inline malloc()
{
    if
    :: mine.owner != tenant -> lock_own_stock(); occupy(); mine.locked = false
    :: else
    fi;

    /* Once in object_try_alloc, and once more in charge_begin. */
    byte_stock_try_charge();
    if
    :: ok -> goto returning
    :: else
    fi;
#ifdef WITHOUT_BEGINNING_THE_CHARGE_FIRST
    memory_insist(false);
#endif
    byte_stock_try_charge();
    if
    :: !ok && mine.used_max == -POISON -> claim_from_drain()
    :: else
    fi;
    if
    :: ok -> memory_insist(true)
    :: else
    fi;

    /* charge_begin_slow makes a trial. If that passes, charge_commit_slow charges. */
    is_trial = !ok;
    do
    :: ok -> break
#if NOFAIL
    :: !ok && is_nofail && IS_OVER -> commit_past_limit() /* will_give_way */
#endif
    :: !ok ->
        drain_and_charge();
        if
        :: d_step { ok && is_trial -> is_trial = false };
            memory_insist(false);
            lock_own_stock(); byte_stock_refill(); mine.locked = false
#if NOFAIL
        :: !ok && is_nofail -> commit_past_limit()
#endif
        :: else -> is_trial = false; break
        fi
    od;
returning:
    atomic { skip; d_step { observe_malloc() } }
}

inline free()
{
    if
    :: mine.owner == tenant -> uncharge_own_stock()
    :: mine.owner != tenant ->
        lock_own_stock();
        occupy();
        d_step { spend(-bytes) };
        byte_stock_trim();
        mine.locked = false
    :: d_step {
            /* The slot is the current group's, which a free does not evict. */
            mine.owner != tenant -> add_to_levels(usage, tenant, -bytes)
        }
    fi;
    d_step { add_to_levels(held, tenant, -bytes) }
}

/* ---- The program ---- */

proctype worker(byte me; byte calls; bool is_mixed)
{
    byte tenant, refuser = NOBODY, drained = NOBODY;
    short bytes, amount_wanted, batch;
    bool ok, is_trial, no_memory, is_overrun, crossed_limit, is_stocked;
    bool is_nofail = NOFAIL && me == 0;

    do
    :: is_nofail && calls > 0 -> is_nofail = false; overdraft_close_stocks()
    :: atomic {
            calls > 0 -> calls--;
            if
            :: tenant = TENANT_A
            :: is_mixed -> tenant = TENANT_B
            fi;
            if
            :: bytes = 1
            :: bytes = 2
            fi;
            if
            :: asking[me] = bytes; asking_for[me] = tenant;
                least_live[me] = (NOFAIL -> live[tenant] : 0)
            :: live[tenant] >= bytes ->
                add_to_levels(live, tenant, -bytes);
                least_live[other] = (least_live[other] < live[tenant] -> least_live[other]
                                                                       : live[tenant])
            fi
        };
        if
        :: asking[me] != 0 -> malloc()
        :: else -> free()
        fi;
        d_step { tenant = 0; bytes = 0; ok = false; is_overrun = false }
    :: calls = 0; break
    od
}

#define STOCKED(thread, group) \
    (stock[thread].owner == group -> stock[thread].granted - stock[thread].used : 0)
#define IS_OPEN(thread) stock[thread].has_grant
#define IS_SETTLED(thread) \
    (stock[thread].used == stock[thread].granted || \
     (IS_OPEN(thread) && stock[thread].used < stock[thread].granted))
#define ADDS_UP(group) \
    (usage[group] == live[group] + page_stock[group] + STOCKED(0, group) + STOCKED(1, group))

init
{
    atomic {
#if NOFAIL
        ceiling_has_refused = true;
        add_to_levels(usage, TENANT_A, 2);
        add_to_levels(live, TENANT_A, 2);
        add_to_levels(held, TENANT_A, 2);
#endif
        if
        :: run worker(0, 2 + EXTRA_CALLS, false); run worker(1, 2, false)
        :: run worker(0, 3 + EXTRA_CALLS, false); run worker(1, 1, false)
        :: !NOFAIL -> run worker(0, 2, true); run worker(1, 1 + EXTRA_CALLS, true)
        fi
    };
    d_step {
        _nr_pr == 1 ->
        books_balance = ADDS_UP(TENANT_A) && ADDS_UP(TENANT_B) && IS_SETTLED(0) && IS_SETTLED(1) &&
                        grants[PARENT] == IS_OPEN(0) + IS_OPEN(1) + page_grant[0] + page_grant[1];
        assert(books_balance)
    }
}
