use crate::{ffi, Error, Group};
use std::cell::Cell;
use std::future::Future;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll};

/// Keeps the thread in a group. Drop guards in the reverse of the order in which they were made.
///
/// It cannot cross threads, so a task that holds one across `.await` cannot be sent to a pool:
///
/// ```compile_fail
/// let guard = cgmalloc::Group::new("1M").unwrap().enter().unwrap();
/// std::thread::spawn(move || drop(guard));
/// ```
#[derive(Debug)]
#[must_use = "the thread leaves the group when the guard is dropped"]
pub struct Guard {
    scope: u64,
    _not_send: PhantomData<*const ()>,
}

impl Guard {
    #[inline]
    fn new(scope: u64) -> Guard {
        let _not_send = PhantomData;
        Guard { scope, _not_send }
    }

    #[inline]
    pub(crate) fn enter(group: u64) -> Result<Guard, Error> {
        // SAFETY: any handle is accepted.
        let scope = unsafe { ffi::cgm_enter(group) };
        Error::unless(scope != 0)?;
        Ok(Guard::new(scope))
    }
}

impl Drop for Guard {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the scope was opened on this thread, and is left once.
        unsafe { ffi::cgm_leave(self.scope) }
    }
}

thread_local! {
    /// How many of this thread's overdrafts are not the running step's. None outside any step.
    static EXCUSED: Cell<Option<u64>> = const { Cell::new(None) };
}

#[inline]
fn overdraft_count() -> u64 {
    // SAFETY: it only reads a thread-local.
    unsafe { ffi::cgm_overdraft_count() }
}

/// One poll or call. When it ends, even by a panic, the step around it is excused its overdrafts.
struct Step {
    count_at_start: u64,
    outer: Option<u64>,
}

impl Drop for Step {
    #[inline]
    fn drop(&mut self) {
        let ours = || overdraft_count() - self.count_at_start;
        EXCUSED.with(|excused| excused.set(self.outer.map(|outer| outer + ours())));
    }
}

#[inline]
pub(crate) fn step<T>(group: u64, function: impl FnOnce() -> T) -> Result<T, Error> {
    let _guard = Guard::enter(group)?;
    let count_at_start = overdraft_count();
    let _step = Step {
        count_at_start,
        outer: EXCUSED.with(|excused| excused.replace(Some(count_at_start))),
    };
    let result = function();
    check().map(|()| result)
}

/// Fails if the running task or [`Group::run`] has passed a limit. For loops that never yield.
#[inline]
pub fn check() -> Result<(), Error> {
    match EXCUSED.with(Cell::get) {
        Some(excused) if excused != overdraft_count() => Err(Error::OverBudget),
        _ => Ok(()),
    }
}

/// Calls `function` with no overdraft, so that `try_reserve` fails exactly at the limit and the task
/// goes on. Any other allocation that does not fit aborts the process.
pub fn strict<T>(function: impl FnOnce() -> T) -> T {
    // SAFETY: the call has no conditions.
    let _guard = Guard::new(unsafe { ffi::cgm_enter_strict() });
    function()
}

/// Calls `function` outside every [`Group`], for what tasks share, such as a global cache.
pub fn outside<T>(function: impl FnOnce() -> T) -> T {
    // SAFETY: the calls have no conditions, and leaving a scope that failed does nothing.
    let _guard = Guard::new(unsafe { ffi::cgm_enter(ffi::cgm_home()) });
    function()
}

/// The future that [`Group::budget`] returns.
#[derive(Debug)]
#[must_use = "futures do nothing unless they are polled"]
pub struct Budgeted<F> {
    future: Option<F>, // Pinned. None once it has ended.
    group: Group,
}

impl<F> Budgeted<F> {
    pub(crate) fn new(group: Group, future: F) -> Self {
        let future = Some(future);
        Budgeted { future, group }
    }
}

impl<F: Future> Future for Budgeted<F> {
    type Output = Result<F::Output, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let group = self.group.handle();
        // SAFETY: the field is never moved, only dropped in place.
        let mut slot = unsafe { self.map_unchecked_mut(|this| &mut this.future) };
        let future = slot.as_mut().as_pin_mut().expect("polled after it ended");
        let output = match step(group, || future.poll(context)) {
            Ok(Poll::Pending) => return Poll::Pending,
            Ok(Poll::Ready(output)) => Ok(output),
            Err(error) => Err(error),
        };
        // Its memory goes back now, however long the executor keeps the task.
        slot.set(None);
        Poll::Ready(output)
    }
}
