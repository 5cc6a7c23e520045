//! `tallyd backup` and `tallyd restore`: through the running daemon, or on a store itself.

use std::error::Error;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use indicatif::HumanCount;

use super::CommandResult;
use super::client::{self, ApiClient, with_query};
use super::long_task::{Consent, progress_bar, with_progress};
use super::migrate::conclude;
use super::output::{print_stdout, wrapped};
use super::remote::DaemonFlags;
use crate::migrate::{
    self, BackupFile, Contents, Endpoint, MigrationOutcome, MigrationReport, RestoreOptions, write_durably,
};
use crate::settings::{Settings, Size, Sources, StoreUrl};

/// Write the store's history, retention, sessions, counters and sequences to one file
#[derive(Debug, clap::Args)]
pub struct BackupArgs {
    /// The file to write, or - for standard output; it asks before replacing one
    file: PathBuf,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    store: StoreFlags,
}

/// Restore a backup into an empty store of any kind; safe to interrupt and repeat
#[derive(Debug, clap::Args)]
pub struct RestoreArgs {
    /// What `tallyd backup` wrote
    file: PathBuf,
    /// Add it to a store that is not empty
    #[arg(long)]
    merge: bool,
    /// If that store has another retention, keep only the buckets that both retain
    #[arg(long, requires = "merge")]
    shorten: bool,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    store: StoreFlags,
}

#[derive(Debug, clap::Args)]
struct StoreFlags {
    /// Open this store, without a daemon: embedded, embedded:DIR, or a Redis URL [default: the running daemon's, or else the one in the settings]
    #[arg(long, value_name = "URL")]
    store: Option<String>,
    /// Open the store of this data directory, whose daemon is stopped
    #[arg(long, value_name = "DIR")]
    data_dir: Option<String>,
    #[command(flatten)]
    remote: DaemonFlags,
}

enum Target {
    Daemon(ApiClient),
    Store(Box<Settings>),
}

impl StoreFlags {
    /// Without a flag that says which, the store is opened only if no daemon answers at the settings' address.
    fn target(&self) -> Result<Target, Box<dyn Error>> {
        if self.store.is_none() && self.data_dir.is_none() {
            let client = self.remote.client()?;
            match client.get("/v1/tasks", &[]) {
                Err(client::Error::Unreachable { .. }) if !self.remote.has_url() => {}
                answer => return Ok(answer.map(|_| Target::Daemon(client))?),
            }
        }
        let mut sources = Sources::new(self.remote.config());
        self.store.iter().for_each(|url| sources.flag("--store", "store", url.clone()));
        self.data_dir.iter().for_each(|dir| sources.flag("--data-dir", "data_dir", dir.clone()));
        Ok(Target::Store(Box::new(sources.load()?)))
    }
}

impl Target {
    fn describe(&self) -> Result<String, Box<dyn Error>> {
        Ok(match self {
            Target::Daemon(client) => format!("the store of the daemon at {}", client.url()),
            Target::Store(settings) if settings.store == StoreUrl::Embedded(None) => {
                format!("the store in {}", settings.data_dir()?.display())
            }
            Target::Store(settings) => settings.store.to_string(),
        })
    }

    fn back_up(&self, out: &mut dyn Write, path: &Path) -> Result<(), migrate::Error> {
        let refused = |error: &dyn Error| migrate::Error::Refused(error.to_string());
        match self {
            Target::Daemon(client) => with_progress(client, |client| {
                let (_, mut body) =
                    client.download(ureq::http::Method::POST, "/v1/backup").map_err(|error| refused(&error))?;
                io::copy(&mut body, out).and_then(|_| out.flush()).map_err(|error| refused(&error))
            }),
            Target::Store(settings) => {
                let runtime = crate::daemon::runtime().map_err(|error| refused(&error))?;
                let source = Endpoint::open_existing(&settings.store, settings, runtime.handle()).map_err(advise)?;
                if source.is_empty()? {
                    source.nothing_to_move(settings)?;
                }
                source.back_up(out, path, &progress_bar()).map(drop)
            }
        }
    }

    fn restore(&self, file: &BackupFile, options: RestoreOptions) -> Result<MigrationReport, Box<dyn Error>> {
        match self {
            Target::Daemon(client) => {
                let flags = [("merge", options.merge), ("shorten", options.shorten), ("dry_run", options.is_dry_run)];
                let (flags, bytes): (Vec<_>, _) = (
                    flags.iter().filter(|flag| flag.1).map(|flag| (flag.0, "true")).collect(),
                    File::open(&file.path)?,
                );
                Ok(with_progress(client, |client| client.upload(&with_query("/v1/restore", &flags), bytes))?.parse()?)
            }
            Target::Store(settings) => {
                let (runtime, open) = (
                    crate::daemon::runtime()?,
                    if options.is_dry_run { Endpoint::open_existing } else { Endpoint::open },
                );
                match open(&settings.store, settings, runtime.handle()) {
                    Err(migrate::Error::NoStore { .. }) => Ok(MigrationReport::default()),
                    destination => {
                        Ok(destination.map_err(advise)?.restore(file, options, settings, &progress_bar())?)
                    }
                }
            }
        }
    }
}

fn advise(error: migrate::Error) -> migrate::Error {
    let migrate::Error::DataDir(crate::data_dir::Error::Locked(dir)) = error else { return error };
    migrate::Error::Refused(format!(
        "a daemon is using {}; go through it with --url, and without --store and --data-dir",
        dir.display()
    ))
}

fn describe(file: &BackupFile) -> Result<String, Box<dyn Error>> {
    let Contents { series, buckets, sessions, counters, .. } = file.contents;
    let [series, buckets, sessions, counters] = [series, buckets, sessions, counters].map(HumanCount);
    let (time, size) = (jiff::Timestamp::from_microsecond(file.manifest.as_of)?, Size(file.path.metadata()?.len()));
    Ok(format!(
        "{size} as of {time:.0} (series: {series}, buckets: {buckets}, sessions: {sessions}, counters and sequences: {counters})"
    ))
}

pub fn backup(args: BackupArgs) -> CommandResult {
    let (path, target) = (&args.file, args.store.target()?);
    let (existing, is_stdout) = (path.symlink_metadata().ok(), path == Path::new("-"));
    if is_stdout && !args.consent.dry_run {
        return Ok(target
            .back_up(&mut io::stdout().lock(), Path::new("standard output"))
            .map(|()| ExitCode::SUCCESS)?);
    } else if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
        return Err(format!("{} is not a regular file; name one, or - for standard output", path.display()).into());
    }
    print_stdout(format_args!("This writes {} to {}.", target.describe()?, path.display()))?;
    if (existing.is_some() || args.consent.dry_run) && !args.consent.ask("That file exists. Replace it?")? {
        return Ok(ExitCode::SUCCESS);
    }
    // The last good backup stays until the new one is whole.
    let partial = path.with_added_extension("partial");
    let written =
        write_durably(&partial, |out| target.back_up(out, &partial)).and_then(|()| BackupFile::verify(&partial));
    let file = BackupFile { path: path.clone(), ..written.inspect_err(|_| drop(std::fs::remove_file(&partial)))? };
    std::fs::rename(&partial, path)?;
    print_stdout(wrapped(&format!("Wrote {}.", describe(&file)?)))?;
    match file.contents.unreadable {
        0 => Ok(ExitCode::SUCCESS),
        count => {
            Err(format!("the backup lacks {count} buckets that are damaged in the store, or of another type").into())
        }
    }
}

pub fn restore(args: RestoreArgs) -> CommandResult {
    if args.file == Path::new("-") {
        return Err("a backup is checked before it is restored, so it cannot be piped; save it to a file first".into());
    }
    let (file, target) = (BackupFile::verify(&args.file)?, args.store.target()?);
    let options = RestoreOptions { merge: args.merge, shorten: args.shorten, is_dry_run: args.consent.dry_run };
    print_stdout(wrapped(&format!(
        "The backup is whole: {}.\nThis restores it into {}.",
        describe(&file)?,
        target.describe()?
    )))?;
    // A store that will refuse says so before the question.
    if options.is_dry_run || !args.consent.yes {
        target.restore(&file, RestoreOptions { is_dry_run: true, ..options })?;
    }
    if !args.consent.ask("Restore?")? {
        return Ok(ExitCode::SUCCESS);
    }
    let report = target.restore(&file, options)?;
    conclude(
        &report,
        match report.outcome {
            MigrationOutcome::MovedBefore(_) => "It was already restored; nothing changed.",
            MigrationOutcome::Resumed => "Resumed, and restored the rest.",
            MigrationOutcome::Empty | MigrationOutcome::Moved => "Restored.",
        },
    )
}
