//! The `leat` binary.

#[global_allocator]
static ALLOCATOR: leat::runtime::Allocator = leat::runtime::Allocator;

fn main() -> std::process::ExitCode {
    leat::cli::main()
}
