//! Prints the time of one poll, bare and budgeted, as 100 tasks take turns. See bench/README.md.

use cgmalloc::Group;
use std::future::{self, Future};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};
use std::time::Instant;

#[global_allocator]
static ALLOCATOR: cgmalloc::Allocator = cgmalloc::Allocator;

const TASKS: u32 = 100;
const ROUNDS: u32 = 100_000;

struct Idle;

impl Wake for Idle {
    fn wake(self: Arc<Self>) {}
}

type Task<T> = Pin<Box<dyn Future<Output = T>>>;

#[inline(never)]
fn poll_ns<T>(mut tasks: Vec<Task<T>>) -> f64 {
    let waker = Waker::from(Arc::new(Idle));
    let mut context = Context::from_waker(&waker);
    let start = Instant::now();
    for _ in 0..ROUNDS {
        for task in &mut tasks {
            assert!(task.as_mut().poll(&mut context).is_pending());
        }
    }
    start.elapsed().as_secs_f64() * 1e9 / f64::from(TASKS * ROUNDS)
}

fn main() {
    let service = Group::new("4G").unwrap();
    let bare = |_| Box::pin(future::pending()) as Task<()>;
    let budgeted =
        |_| Box::pin(service.child("1M").unwrap().budget(future::pending::<()>())) as Task<_>;
    println!("bare_ns {}", poll_ns((0..TASKS).map(bare).collect()));
    println!(
        "budgeted_ns {}",
        poll_ns((0..TASKS).map(budgeted).collect())
    );
}
