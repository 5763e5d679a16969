//! What makes two files the same binary: what they hold. Device, inode, size and times have each
//! been seen to be equal for files that differ.

use std::io::{self, Read as _};
use std::sync::{Arc, Mutex};

use sha2::{Digest as _, Sha256};

use super::file::BinaryFile;
use crate::host::open::{Cursor, ReadAt};
use crate::mutex::lock;
use crate::recent::Recent;

const PAGE_BYTES: u64 = 4096;
/// A larger file with no build id shares its tables with no other.
const MAX_DIGESTED_BYTES: u64 = 256 << 20;
/// A smaller file is digested for each mount.
const MIN_ORIGIN_BYTES: u64 = 256 << 10;
const ORIGIN_PAGES: u64 = 16;
const MAX_ORIGINS: usize = 1024;

type Sum = [u8; 32];

/// A digest of a file's size, its first page, which holds the headers and the build id, and its last,
/// which holds the table of sections.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Fingerprint(Sum);

impl Fingerprint {
    pub(super) fn of(source: &dyn ReadAt, size: u64) -> io::Result<Self> {
        Self::of_pages(source, size, 2)
    }

    /// The same with more pages, at even steps.
    fn of_pages(source: &dyn ReadAt, size: u64, count: u64) -> io::Result<Self> {
        let mut page = vec![0; size.min(PAGE_BYTES) as usize];
        let (mut digest, last) = (
            Sha256::new_with_prefix(size.to_le_bytes()),
            size - page.len() as u64,
        );
        for index in 0..count {
            source.read_exact_at(&mut page, last / (count - 1) * index)?;
            digest.update(&page);
        }
        Ok(Self(digest.finalize().into()))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Content {
    /// A stripped copy has the same build id, and some build systems give one id to every program.
    /// The fingerprint tells those apart.
    BuildId(Vec<u8>, Fingerprint),
    Digest(Sum),
    /// The serial number of one [`BinaryFile`].
    Unshared(u64),
}

/// Who could have written a file. Anyone can copy a build id, so a table is shared only among files
/// that have one author.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Author {
    Owner(u32),
    /// The device of a remote filesystem, which can claim any owner.
    Server(u64),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct BinaryId(Content, Author);

impl BinaryId {
    /// The id, if it can be had without reading the file.
    pub(super) fn at_hand(file: &BinaryFile) -> Option<Self> {
        let content = match &file.layout.build_id[..] {
            [] if file.layout.size > MAX_DIGESTED_BYTES => Content::Unshared(file.serial),
            [] => return None,
            build_id => Content::BuildId(build_id.to_vec(), file.fingerprint),
        };
        Some(Self::new(content, file))
    }

    pub(super) fn read(file: &BinaryFile) -> io::Result<Self> {
        if let Some(id) = Self::at_hand(file) {
            return Ok(id);
        }
        let known = Origin::of(file)?.map(|origin| file.store.digests.of(origin));
        let known = known.unwrap_or_default();
        // Replicas wait here for the first. What they would read is the same file.
        let mut known = lock(&known);
        let digest = known.map_or_else(|| digest(file), Ok)?;
        *known = Some(digest);
        Ok(Self::new(Content::Digest(digest), file))
    }

    fn new(content: Content, file: &BinaryFile) -> Self {
        match file.open().is_remote() && !file.open().is_proxied() {
            true => Self(content, Author::Server(file.state.device)),
            false => Self(content, Author::Owner(file.state.owner)),
        }
    }
}

fn digest(file: &BinaryFile) -> io::Result<Sum> {
    let (mut digest, content) = (Sha256::new(), Cursor(file.open(), 0).take(file.layout.size));
    io::copy(
        &mut io::BufReader::with_capacity(1 << 16, content),
        &mut digest,
    )?;
    file.check().map_err(|_| io::ErrorKind::InvalidData)?;
    Ok(digest.finalize().into())
}

/// Recognises one large file behind many mounts, as in the containers of one image, so that it is
/// digested once. Each overlay mount gives it another device, but all show its inode number and the
/// time of its last change, which no program can set. A spread of its pages must agree too.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Origin {
    inode: u64,
    owner: u32,
    versions: [(i64, u32); 2],
    pages: Fingerprint,
}

impl Origin {
    fn of(file: &BinaryFile) -> io::Result<Option<Self>> {
        let state = &file.state;
        // A server can claim any time, and an image such as squashfs has only the seconds that it was given.
        let is_telling = !file.open().is_remote() && state.status_version.1 != 0;
        if !is_telling || state.size < MIN_ORIGIN_BYTES {
            return Ok(None);
        }
        Ok(Some(Self {
            inode: state.inode,
            owner: state.owner,
            versions: [state.version, state.status_version],
            pages: Fingerprint::of_pages(file.open(), state.size, ORIGIN_PAGES)?,
        }))
    }
}

/// The digests of the large files that were read lately.
pub(super) struct Digests(Mutex<Recent<Origin, Arc<Mutex<Option<Sum>>>>>);

impl Default for Digests {
    fn default() -> Self {
        Self(Mutex::new(Recent::new(MAX_ORIGINS)))
    }
}

impl Digests {
    fn of(&self, origin: Origin) -> Arc<Mutex<Option<Sum>>> {
        lock(&self.0).get_or_insert_with(origin, Arc::default)
    }
}
