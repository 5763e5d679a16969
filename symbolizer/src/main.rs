//! The `jitsym` command.

fn main() -> std::process::ExitCode {
    jitsym::main()
}
