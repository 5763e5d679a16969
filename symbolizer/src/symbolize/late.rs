//! Names native frames of a finished profile, from binaries and debug files that are at hand now.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use indicatif::ProgressBar;

use crate::binary::{self, BinaryFile, JobKind, own_root, store};
use crate::host::with_timeout;
use crate::profile::{Frame, Module, Placement, Profile, Reason};

/// The profile chose the path, and it may lead to a filesystem that never answers.
const OPEN_TIMEOUT: Duration = Duration::from_secs(5);

/// What the frames of one binary lack.
#[derive(Default)]
struct Lack {
    frames: usize,
    unnamed: usize,
    /// The binary was not read at the time.
    was_unread: bool,
    /// Some frame has only a file offset, which means nothing to a debug file.
    needs_binary: bool,
}

fn may_get_name(frame: &Frame) -> bool {
    matches!(
        frame.symbol,
        Err(Reason::NoSymbol | Reason::UnreadableBinary | Reason::NotReadYet)
    )
}

/// A file counts only if it has the recorded build id. `find` looks for a module's own file.
pub(crate) fn name_afterwards(
    profile: &mut Profile,
    find: impl Fn(&Module) -> Option<Arc<BinaryFile>> + Clone + Send + 'static,
    wants_lines: bool,
    progress: &ProgressBar,
) {
    let lacks = survey(profile);
    progress.inc_length(lacks.len() as u64);
    let files = progress
        .wrap_iter(lacks.into_iter())
        .filter_map(|(module, lack)| {
            let (find, wanted) = (find.clone(), Arc::clone(&module));
            let binary = with_timeout(OPEN_TIMEOUT, move || find(&wanted)).flatten();
            Some((Arc::clone(&module), choose(&module, &lack, binary)?))
        });
    let files: HashMap<_, _> = files.collect();
    if !files.is_empty() {
        profile.rename_frames(|frame| {
            let placement = frame.placement.as_ref().filter(|_| may_get_name(frame))?;
            rename(frame, placement, files.get(&placement.module)?, wants_lines)
        });
    }
    store()
        .take_warnings()
        .into_iter()
        .for_each(|text| profile.warn(text));
}

fn survey(profile: &Profile) -> HashMap<Arc<Module>, Lack> {
    let (stacks, mut lacks) = (profile.stacks(), HashMap::<_, Lack>::default());
    for frame in stacks.frame_ids().map(|id| stacks.frame(id)) {
        let Some(placement) = frame
            .placement
            .as_ref()
            .filter(|it| !it.module.build_id.is_empty())
        else {
            continue;
        };
        let lack = lacks.entry(Arc::clone(&placement.module)).or_default();
        lack.frames += 1;
        if may_get_name(frame) {
            lack.unnamed += 1;
            lack.was_unread |= frame.symbol != Err(Reason::NoSymbol);
            lack.needs_binary |= placement.link_address.is_none();
        }
    }
    lacks.retain(|_, lack| lack.unnamed > 0);
    lacks
}

/// The file that may know more than the run did.
fn choose(
    module: &Module,
    lack: &Lack,
    binary: Option<Arc<BinaryFile>>,
) -> Option<Arc<BinaryFile>> {
    let debug_file = || store().debug_file(&module.build_id);
    match binary {
        // A whole symbol table leaves few gaps, and reading it again would fill none of them.
        Some(binary) if binary.layout.has_symbols() => {
            (lack.was_unread || lack.unnamed * 10 >= lack.frames).then_some(binary)
        }
        Some(binary) => {
            if !binary.has_debug_file(own_root()) {
                debug_file();
            }
            Some(binary)
        }
        None if lack.needs_binary => store().executable(&module.build_id),
        None => debug_file(),
    }
}

fn rename(
    frame: &Frame,
    placement: &Placement,
    file: &Arc<BinaryFile>,
    wants_lines: bool,
) -> Option<Frame> {
    let link_address = placement
        .link_address
        .or_else(|| file.layout.address_of(placement.file_offset));
    let placement = Placement {
        link_address,
        ..placement.clone()
    };
    let named = binary::wait_for(|| {
        let found = file.frame_at(own_root(), frame.address, placement.clone(), wants_lines);
        found
            .pending
            .filter(|job| job.kind() != JobKind::Pause)
            .map_or(Ok(found.frame), |job| Err(binary::Miss::Pending(job)))
    });
    named.ok().filter(|frame| frame.symbol.is_ok())
}
