fn main() -> std::process::ExitCode {
    tallyd::cli::run()
}
