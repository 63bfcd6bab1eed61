//! Builds the checkout's C library, in the form that leaves the process's malloc alone.

use std::{env, path::PathBuf, process::Command};

fn run(cmake: &mut Command) {
    let status = cmake
        .status()
        .expect("cgmalloc needs cmake, make, a C compiler and liburcu's headers");
    assert!(status.success(), "{cmake:?} failed");
}

fn main() {
    let checkout = PathBuf::from(env::var_os("CARGO_MANIFEST_DIR").unwrap()).join("../..");
    let out = env::var("OUT_DIR").unwrap();
    let jobs = env::var("NUM_JOBS").unwrap();

    run(Command::new("cmake")
        .args(["-B", &out, "-S"])
        .arg(&checkout));
    run(Command::new("cmake").args([
        "--build",
        &out,
        "--target",
        "cgmalloc_embedded",
        "-j",
        &jobs,
    ]));

    println!("cargo:rustc-link-search=native={out}");
    println!("cargo:rustc-link-lib=static=cgmalloc_embedded");
    for source in "CMakeLists.txt accounting alloc api base cmake formats include".split(' ') {
        println!("cargo:rerun-if-changed={}", checkout.join(source).display());
    }
}
