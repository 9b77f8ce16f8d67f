//! The `flybridge` binary. The commands are in the library's `cli` module.

fn main() -> std::process::ExitCode {
    flybridge::cli::run_flybridge()
}
