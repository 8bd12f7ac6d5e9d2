//! The `tap-mongodb` program.

use std::process::ExitCode;

// Buffers are allocated on one thread and freed on another, which the system allocator handles slowly.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    tap_mongodb::cli::main()
}
