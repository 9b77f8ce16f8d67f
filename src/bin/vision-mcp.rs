//! The `vision-mcp` binary: `flybridge mcp` as a smaller executable.

fn main() -> std::process::ExitCode {
    flybridge::cli::run_vision_mcp()
}
