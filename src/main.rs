use std::process::ExitCode;

fn main() -> ExitCode {
    tallyd::cli::run().unwrap_or_else(|error| {
        eprintln!("tallyd: {error}");
        ExitCode::FAILURE
    })
}
