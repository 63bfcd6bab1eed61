//! Serves 1,000 tenants on four threads. Every tenth is a runaway: half of those in the task itself,
//! and half in the work that it hands to `spawn_blocking`.

use cgmalloc::{Error, Group};
use std::time::Duration;

#[global_allocator]
static ALLOCATOR: cgmalloc::Allocator = cgmalloc::Allocator;

/// Nothing can cancel a blocking call, so it looks for itself.
fn render(rows: &[String], copies: usize) -> Result<usize, Error> {
    let mut page = String::new();
    for row in rows.iter().cycle().take(copies) {
        cgmalloc::check()?;
        page.push_str(row);
    }
    Ok(page.len())
}

async fn serve(tenant: Group, row_count: usize, copies: usize) -> Result<usize, Error> {
    let mut rows = Vec::new();
    while rows.len() < row_count {
        rows.push("x".repeat(4000));
        tokio::time::sleep(Duration::from_millis(1)).await;
    }

    // The pool's queue and threads outlive this tenant, who should not pay for them.
    let work = move || tenant.run(|| render(&rows, copies))?;
    let blocking = cgmalloc::outside(|| tokio::task::spawn_blocking(work));
    blocking.await.expect("render panicked")
}

async fn serve_all() -> Result<(), Error> {
    let mut tasks = Vec::new();
    for number in 0..1000 {
        let (row_count, copies) = match number % 20 {
            0 => (usize::MAX, 10),
            10 => (10, usize::MAX),
            _ => (10, 10),
        };
        let tenant = Group::new("256K")?;
        let task = tokio::spawn(tenant.budget(serve(tenant.clone(), row_count, copies)));
        tasks.push((number % 10 == 0, tenant, task));
    }

    let (mut runaways, mut others, mut live) = (0, 0, 0);
    for (is_runaway, tenant, task) in tasks {
        match task.await.expect("serve panicked").and_then(|page| page) {
            Ok(_) => {}
            Err(Error::OverBudget) if is_runaway => runaways += 1,
            Err(_) => others += 1,
        }
        live += tenant.live()?;
    }
    println!("{runaways} runaways and {others} others failed, leaving {live} bytes");
    Ok(())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(4)
        .max_blocking_threads(4)
        .enable_time()
        .build()?;
    Ok(runtime.block_on(serve_all())?)
}
