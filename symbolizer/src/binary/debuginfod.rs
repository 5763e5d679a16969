//! A debuginfod client that shares its cache and its variables with gdb's.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read};
use std::os::unix::fs::DirBuilderExt as _;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};
use std::{env, fmt};

use anyhow::{Context as _, Result, ensure};
use tempfile::NamedTempFile;
use ureq::Agent;

use super::store::Store;
use crate::host::open::OpenFile;
use crate::host::tls;
use crate::mutex::lock;
use crate::text::hex;

/// An empty file in the cache says that no server had it. elfutils believes that for this long.
const MISS_LIFE: Duration = Duration::from_secs(600);
const DEFAULT_TIMEOUT_SECONDS: u64 = 90;
const DEFAULT_MAX_SECONDS: u64 = 1800;
const DEFAULT_MAX_BYTES: u64 = 8 << 30;

/// Servers that did not answer. Asking one again for each binary would take a timeout each time.
static UNREACHABLE: Mutex<Vec<(String, Instant)>> = Mutex::new(Vec::new());

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Artifact {
    DebugInfo,
    Executable,
}

impl fmt::Display for Artifact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::DebugInfo => "debuginfo",
            Self::Executable => "executable",
        })
    }
}

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name)
        .filter(|it| !it.is_empty())
        .map(PathBuf::from)
}

/// A limit of 0 is none to elfutils, and leaves jitsym its default.
fn number(name: &str, default: u64) -> u64 {
    let number = env::var(name).ok().and_then(|text| text.parse().ok());
    number.filter(|&number| number > 0).unwrap_or(default)
}

fn servers() -> Vec<String> {
    let list = env::var("DEBUGINFOD_URLS").unwrap_or_default();
    // The list may also hold words such as `ima:enforcing`.
    let urls = list
        .split_whitespace()
        .filter(|word| !word.starts_with("ima:"));
    urls.map(|url| url.trim_end_matches('/').to_owned())
        .collect()
}

/// Where the cache has, or would have, a file.
pub(super) fn cached(build_id: &[u8], artifact: Artifact) -> Option<PathBuf> {
    let old = || Some(env::home_dir()?.join(".debuginfod_client_cache")).filter(|it| it.exists());
    let caches = || variable("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    let usual = || Some(caches()?.join("debuginfod_client"));
    let cache = variable("DEBUGINFOD_CACHE_PATH")
        .or_else(old)
        .or_else(usual)?;
    let path = std::path::absolute(cache)
        .ok()?
        .join(hex(build_id))
        .join(artifact.to_string());
    (!build_id.is_empty()).then_some(path)
}

#[derive(Clone, PartialEq, Eq)]
pub(super) struct Request {
    build_id: Vec<u8>,
    artifact: Artifact,
    destination: PathBuf,
}

impl Request {
    /// `None` if no server is named, or none had the file a moment ago.
    pub(super) fn new(build_id: &[u8], artifact: Artifact) -> Option<Self> {
        let destination = cached(build_id, artifact).filter(|_| !servers().is_empty())?;
        let miss = fs::metadata(&destination).ok().filter(|it| it.len() == 0);
        let missed = miss.and_then(|it| it.modified().ok()?.elapsed().ok());
        missed.is_none_or(|age| age > MISS_LIFE).then(|| Self {
            build_id: build_id.to_vec(),
            artifact,
            destination,
        })
    }

    /// Asks each server in turn, and says whether the cache now has the file.
    pub(super) fn fetch(&self, store: &'static Store) -> bool {
        let mut is_missing = true;
        for server in servers() {
            if lock(&UNREACHABLE)
                .iter()
                .any(|(url, since)| *url == server && since.elapsed() < MISS_LIFE)
            {
                is_missing = false;
                continue;
            }
            match self.fetch_from(&server, store) {
                Ok(true) => return true,
                Ok(false) => {}
                Err(error) => {
                    is_missing = false;
                    if error
                        .downcast_ref()
                        .is_some_and(|it| !matches!(it, ureq::Error::StatusCode(_)))
                    {
                        lock(&UNREACHABLE).push((server.clone(), Instant::now()));
                    }
                    // A URL may hold a password, and warnings are recorded.
                    let host = server.rsplit('@').next().unwrap_or_default();
                    store.warn(format!("cannot get a debug file from {host}: {error:#}; mend or unset DEBUGINFOD_URLS"));
                }
            }
        }
        if is_missing {
            let _ = self
                .new_file()
                .map(|empty| empty.persist(&self.destination));
        }
        false
    }

    fn new_file(&self) -> Result<NamedTempFile> {
        let directory = self.destination.parent().unwrap_or(Path::new("/"));
        let made = DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(directory);
        made.and_then(|()| NamedTempFile::new_in(directory))
            .with_context(|| {
                format!(
                    "cannot write to {}, which DEBUGINFOD_CACHE_PATH can move",
                    directory.display()
                )
            })
    }

    fn fetch_from(&self, server: &str, store: &'static Store) -> Result<bool> {
        let Some(body) = get(&format!(
            "{server}/buildid/{}/{}",
            hex(&self.build_id),
            self.artifact
        ))?
        else {
            return Ok(false);
        };
        let (mut file, limit) = (
            self.new_file()?,
            number("DEBUGINFOD_MAXSIZE", DEFAULT_MAX_BYTES),
        );
        let length = io::copy(&mut body.take(limit.saturating_add(1)), &mut file)?;
        ensure!(
            length <= limit,
            "it is over the {limit} bytes of DEBUGINFOD_MAXSIZE"
        );
        let found = store.open(OpenFile::own(file.reopen()?, file.path()))?;
        ensure!(
            found.is_some_and(|it| it.layout.build_id == self.build_id),
            "what it sent has another build id"
        );
        file.persist(&self.destination)?;
        Ok(true)
    }
}

/// The content at `url`, or `None` if the server has nothing there.
fn get(url: &str) -> Result<Option<Box<dyn Read>>> {
    static AGENT: LazyLock<Agent> = LazyLock::new(|| {
        let seconds = |name, default| Some(Duration::from_secs(number(name, default)));
        let config = Agent::config_builder()
            .tls_config(tls::config().build())
            .user_agent(concat!("jitsym/", env!("CARGO_PKG_VERSION")))
            .timeout_connect(seconds("DEBUGINFOD_TIMEOUT", DEFAULT_TIMEOUT_SECONDS))
            .timeout_recv_response(seconds("DEBUGINFOD_TIMEOUT", DEFAULT_TIMEOUT_SECONDS))
            .timeout_global(seconds("DEBUGINFOD_MAXTIME", DEFAULT_MAX_SECONDS));
        config.build().into()
    });
    if let Some(path) = url.strip_prefix("file://") {
        return match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            file => Ok(Some(Box::new(file?))),
        };
    }
    match AGENT.get(url).call() {
        Err(ureq::Error::StatusCode(404)) => Ok(None),
        response => Ok(Some(Box::new(response?.into_body().into_reader()))),
    }
}
