//! Machine code for the unwinder to read, from a slice, a binary or a process's memory.

use std::cell::RefCell;
use std::rc::Rc;

use super::target::{CodeClass, Target, Unavailable};
use crate::recent::Recent;
use crate::units::{Address, ProcessId, Timestamp};

const PAGE: u64 = 4096;
/// A read of a process costs two thread switches, so it takes this much at once.
const WINDOW: u64 = 16 << 10;
const MAX_WINDOWS: usize = 256;

pub(super) trait Text {
    /// Some of the code from `address` on. It is empty if there is none, or none is at hand.
    fn some(&mut self, address: u64) -> &[u8];

    /// As much of the code at `address` as there is and as fits in `buffer`.
    fn read<'a>(&mut self, address: u64, buffer: &'a mut [u8]) -> &'a [u8] {
        let mut filled = 0;
        while filled < buffer.len() {
            let more = self.some(address.wrapping_add(filled as u64));
            let length = more.len().min(buffer.len() - filled);
            if length == 0 {
                break;
            }
            buffer[filled..filled + length].copy_from_slice(&more[..length]);
            filled += length;
        }
        &buffer[..filled]
    }
}

/// Code, and the address of its first byte.
#[derive(Clone, Default)]
pub(super) struct Span<Bytes> {
    pub start: u64,
    pub bytes: Bytes,
}

impl<Bytes: AsRef<[u8]>> Text for Span<Bytes> {
    fn some(&mut self, address: u64) -> &[u8] {
        let offset = usize::try_from(address.wrapping_sub(self.start)).ok();
        let rest = offset.and_then(|offset| self.bytes.as_ref().get(offset..));
        rest.unwrap_or_default()
    }
}

/// A binary, in which an address is a file offset.
pub(super) struct FileText<'a, T: Target> {
    target: &'a mut T,
    code: T::Code,
    page: Span<Vec<u8>>,
    /// Why a part was not at hand.
    pub failure: Option<Unavailable>,
}

impl<'a, T: Target> FileText<'a, T> {
    pub(super) fn new(target: &'a mut T, code: T::Code) -> Self {
        Self {
            target,
            code,
            page: Span::default(),
            failure: None,
        }
    }
}

impl<T: Target> Text for FileText<'_, T> {
    fn some(&mut self, address: u64) -> &[u8] {
        if self.page.some(address).is_empty() && self.failure.is_none() {
            let start = address - address % PAGE;
            match self
                .target
                .file_bytes(self.code, start..start.saturating_add(PAGE))
            {
                Ok(bytes) => self.page = Span { start, bytes },
                Err(failure) => self.failure = Some(failure),
            }
        }
        self.page.some(address)
    }
}

type Window = Span<Rc<[u8]>>;
/// A process, the version of what has been read from it, and an address.
type PageKey = (ProcessId, u32, u64);

/// What has been read from processes, by page. Each window notes the round in which it was read.
#[derive(Clone)]
pub(super) struct Windows(Rc<RefCell<Recent<PageKey, (Window, Timestamp)>>>);

impl Default for Windows {
    fn default() -> Self {
        let pages = MAX_WINDOWS * (WINDOW / PAGE) as usize;
        Self(Rc::new(Recent::new(pages).into()))
    }
}

impl Windows {
    pub(super) fn age(&self) {
        self.0.borrow_mut().age();
    }
}

/// A process's generated code.
pub(super) struct MemoryText<'a, T> {
    target: &'a mut T,
    windows: Windows,
    window: Window,
    /// Windows from earlier rounds are read again.
    wants_fresh: bool,
}

impl<'a, T: Target> MemoryText<'a, T> {
    pub(super) fn new(target: &'a mut T, windows: Windows, wants_fresh: bool) -> Self {
        Self {
            target,
            windows,
            window: Window::default(),
            wants_fresh,
        }
    }

    fn window_at(&mut self, page: u64) -> Window {
        let ((process, version), round) = (self.target.memory_version(), self.target.round());
        let known = self.windows.0.borrow_mut().get((process, version, page));
        match known {
            Some((window, read_in)) if read_in == round || !self.wants_fresh => return window,
            _ => {}
        }
        let is_generated = |target: &mut T| {
            let class = T::class(target.resolve(Address(page)));
            matches!(class, CodeClass::Jit | CodeClass::Unannounced)
        };
        if !is_generated(self.target) {
            return Window::default();
        }
        let places = [(page - page % WINDOW, WINDOW), (page, PAGE)];
        let read = places.into_iter().find_map(|(start, length)| {
            let bytes = self.target.memory(Address(start), length as usize)?.into();
            Some(Span { start, bytes })
        });
        // What a process showed before it went is the best there is.
        let window = read.or(known.map(|(window, _)| window)).unwrap_or_default();
        let pages = window.start..window.start + window.bytes.len() as u64;
        for page in pages.step_by(PAGE as usize).chain([page]) {
            let key = (process, version, page);
            self.windows
                .0
                .borrow_mut()
                .insert(key, (window.clone(), round));
        }
        window
    }
}

impl<T: Target> Text for MemoryText<'_, T> {
    fn some(&mut self, address: u64) -> &[u8] {
        if self.window.some(address).is_empty() {
            self.window = self.window_at(address - address % PAGE);
        }
        self.window.some(address)
    }
}
