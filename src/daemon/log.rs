//! Logs go to standard error, one line each.

use tracing::level_filters::LevelFilter;

use crate::settings::Level;

pub fn start_logging(level: Level) {
    let level = [LevelFilter::ERROR, LevelFilter::WARN, LevelFilter::INFO, LevelFilter::DEBUG][level as usize];
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_max_level(level).with_target(false).init();
    // A thread or task that died unseen would lose data quietly. The service manager restarts a process.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
}
