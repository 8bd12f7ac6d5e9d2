//! The command line: reads the arguments and their files, starts the one thing asked for, and picks the exit code.

use std::{
    io::{self, Write},
    num::NonZero,
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, Result};
use clap::{
    ArgGroup, CommandFactory, Parser, ValueEnum,
    error::{ContextKind, ContextValue, ErrorKind},
};

use crate::{
    config::{self, Input, Settings},
    discover::{self, Inventory, ReportFormat},
    singer::{about, catalog::Catalog, log},
    source::{Server, connect},
    sync,
};

const SUCCESS: u8 = 0;
const FAILURE: u8 = 1;

/// How long abandoned tasks get to drop, which removes their temporary files.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(2);

const EXAMPLES: &str = "\
Examples:
  tap-mongodb --config config.json --check
  tap-mongodb --config config.json --discover > catalog.json
  tap-mongodb --config config.json --catalog catalog.json --state state.json | target-jsonl

Exit codes: 0 done, 1 failed, 2 bad usage, 130 or 143 stopped by a signal.";

#[derive(Parser)]
#[command(about, version = concat!("v", env!("CARGO_PKG_VERSION")), after_help = EXAMPLES, args_override_self = true)]
#[command(group(ArgGroup::new("action").args(["discover", "check", "test", "about"])))]
struct Arguments {
    /// A JSON file of settings, or ENV for TAP_MONGODB_* variables. Repeat it to merge several
    #[arg(short, long, value_name = "FILE")]
    config: Vec<PathBuf>,

    /// The streams to sync (- is stdin). Without it, everything is synced
    #[arg(long, visible_alias = "properties", value_name = "FILE", value_parser = existing)]
    catalog: Option<PathBuf>,

    /// The bookmarks to go on from (- is stdin)
    #[arg(long, value_name = "FILE", value_parser = existing)]
    state: Option<PathBuf>,

    /// Print the catalog. With --catalog, add to that one
    #[arg(long)]
    discover: bool,

    /// Report what works and what does not; `config` validates without connecting
    #[arg(long, value_name = "WHAT", num_args = 0..=1, default_missing_value = "all")]
    check: Option<Check>,

    /// Send one record of each stream; `schema` sends only SCHEMA messages
    #[arg(long, value_name = "WHAT", num_args = 0..=1, default_missing_value = "all")]
    test: Option<Test>,

    /// Print the capabilities and settings
    #[arg(long)]
    about: bool,

    /// The output of --about (text by default) or of --discover (json by default)
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Check {
    All,
    Config,
}

#[derive(Clone, Copy, ValueEnum)]
enum Test {
    All,
    Schema,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Json,
    Markdown,
    #[value(alias = "text")]
    Table,
}

fn existing(path: &str) -> Result<PathBuf, &'static str> {
    if path == "-" || Path::new(path).exists() { Ok(path.into()) } else { Err("no such file") }
}

impl Arguments {
    /// Exits on bad usage, with code 2.
    fn from_command_line() -> Self {
        let arguments = Self::try_parse().unwrap_or_else(|error| without_secrets(error).exit());
        let files = arguments.config.iter().chain(&arguments.catalog).chain(&arguments.state);
        let conflict = if files.filter(|path| path.as_os_str() == "-").count() > 1 {
            "only one file can come from stdin"
        } else if arguments.format.is_some() && !arguments.about && !arguments.discover {
            "--format goes with --about or --discover; for batch files, set `batch_config`"
        } else {
            return arguments;
        };
        Self::command().error(ErrorKind::ArgumentConflict, conflict).exit()
    }
}

fn without_secrets(mut error: clap::Error) -> clap::Error {
    for kind in [ContextKind::InvalidArg, ContextKind::InvalidValue] {
        if let Some(ContextValue::String(argument)) = error.get(kind) {
            error.insert(kind, ContextValue::String(config::quotable(argument).to_owned()));
        }
    }
    error
}

/// Runs the tap. Every error ends here, and is logged once, as a chain of causes.
pub fn main() -> ExitCode {
    let arguments = Arguments::from_command_line();
    // `.env` may set the log level, so it comes first.
    let reads_environment = arguments.config.iter().any(|source| source.as_os_str() == config::ENV_SOURCE);
    let dotenv = if reads_environment { config::load_dotenv() } else { Ok(()) };
    log::init();
    ExitCode::from(dotenv.and_then(|()| run(&arguments)).unwrap_or_else(|error| {
        tracing::error!("{error:#}");
        FAILURE
    }))
}

fn run(arguments: &Arguments) -> Result<u8> {
    if arguments.about {
        return print(&match arguments.format {
            Some(Format::Json) => format!("{:#}\n", about::json()),
            Some(Format::Markdown) => about::markdown(),
            Some(Format::Table) | None => about::text(),
        });
    }
    let settings = config::load(&arguments.config)?;
    validate(&settings).context("invalid config")?;
    let catalog = arguments.catalog.as_deref().map(read_catalog).transpose()?;
    let state = arguments.state.as_deref().map(|path| config::read_json(Input::State, path)).transpose()?;
    let state = state.filter(|state| !state.is_null());

    if arguments.check == Some(Check::Config) {
        return print("The config is valid.\n");
    }
    if arguments.check.is_some() {
        return block_on(async { Ok(if crate::check::run(&settings, catalog).await? { SUCCESS } else { FAILURE }) });
    }
    if arguments.discover {
        return block_on(print_catalog(&settings, catalog, arguments.format));
    }
    let mode = match arguments.test {
        None => sync::Mode::Sync,
        Some(Test::All) => sync::Mode::Test,
        Some(Test::Schema) => sync::Mode::TestSchema,
    };
    block_on(sync::run(settings, catalog, state, mode))
}

async fn print_catalog(settings: &Settings, previous: Option<Catalog>, format: Option<Format>) -> Result<u8> {
    let server = Server::connect(settings).await?;
    let inventory = Inventory::list(&server, settings).await?;
    let catalog = discover::catalog(&server, settings, &inventory, previous).await?;
    print(&match format {
        Some(Format::Json) | None => serde_json::to_string_pretty(&catalog)? + "\n",
        Some(Format::Markdown) => discover::report(&catalog, ReportFormat::Markdown),
        Some(Format::Table) => discover::report(&catalog, ReportFormat::Table),
    })
}

/// Every check that needs no server.
fn validate(settings: &Settings) -> Result<()> {
    discover::validate(settings)?;
    sync::validate(settings)?;
    connect::validate(settings)
}

fn read_catalog(path: &Path) -> Result<Catalog> {
    Catalog::parse(config::read_json(Input::Catalog, path)?).context("invalid catalog")
}

/// The workers only move bytes and wait; encoding has threads of its own.
fn block_on(work: impl Future<Output = Result<u8>>) -> Result<u8> {
    let workers = std::thread::available_parallelism().map_or(2, NonZero::get).clamp(2, 4);
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(workers).enable_all().build()?;
    let outcome = runtime.block_on(work);
    runtime.shutdown_timeout(SHUTDOWN_TIMEOUT);
    outcome
}

fn print(text: &str) -> Result<u8> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()).context("cannot write to stdout")?;
    Ok(SUCCESS)
}
