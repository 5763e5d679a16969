//! Names kernel frames by asking the kernel about each address, so that /proc/kallsyms need not be read.

use std::sync::Arc;

use foldhash::HashMap;

use super::generated::Generated;
use super::list::is_mark;
use super::{CHECK_EVERY, KernelSymbols, MAX_FRAMES, MAX_GENERATED};
use crate::event::KernelCode;
use crate::profile::{CodeKind, Frame, Reason, Symbol};
use crate::recent::Recent;
use crate::units::{Address, Timestamp};

/// What the kernel prints for an address now: `name+0x10/0x40 [module]`, or only the address.
pub(crate) type KernelLookup = Arc<dyn Fn(Address) -> Option<String> + Send + Sync>;

struct Answer<'a> {
    name: &'a str,
    start: u64,
    size: u64,
    is_in_module: bool,
}

impl<'a> Answer<'a> {
    fn parse(text: &'a str, address: Address) -> Option<Self> {
        let (name, rest) = text.split_once("+0x").filter(|it| !is_mark(it.0))?;
        let (offset, rest) = rest.split_once("/0x")?;
        let (size, module) = rest.split_once(' ').unwrap_or((rest, ""));
        let number = |digits| u64::from_str_radix(digits, 16).ok();
        Some(Self {
            name,
            start: address.0.checked_sub(number(offset)?)?,
            size: number(size)?,
            is_in_module: !module.is_empty(),
        })
    }
}

pub(crate) struct AskedNames {
    lookup: KernelLookup,
    /// It comes first, since the kernel knows only what is there now.
    generated: Generated,
    /// Code may have come or gone that `generated` has not heard of.
    is_outdated: bool,
    next_renewal: Timestamp,
    /// Each frame, and the time of the samples for which it must be asked about again.
    frames: Recent<Address, (Arc<Frame>, Timestamp)>,
    symbols: HashMap<u64, Arc<Symbol>>,
}

impl AskedNames {
    pub(crate) fn new(lookup: KernelLookup) -> Self {
        Self {
            lookup,
            generated: Generated::default(),
            is_outdated: false,
            next_renewal: Timestamp::ORIGIN,
            frames: Recent::new(MAX_FRAMES),
            symbols: HashMap::default(),
        }
    }

    fn symbol(&mut self, answer: &Answer<'_>) -> Arc<Symbol> {
        let Answer {
            name, start, size, ..
        } = *answer;
        let new = || Arc::new(Symbol::new(CodeKind::Kernel, name, start, size));
        let known = self.symbols.entry(start).or_insert_with(new);
        if (&*known.name, known.size) != (name, size) {
            *known = new();
        }
        Arc::clone(known)
    }
}

impl KernelSymbols for AskedNames {
    fn note_loss(&mut self) {
        self.is_outdated = true;
    }

    fn age(&mut self, horizon: Timestamp) {
        self.frames.age();
        self.generated.forget_within(Timestamp::ORIGIN..horizon);
    }

    fn note_code(&mut self, time: Timestamp, code: KernelCode) {
        if self.generated.len() >= MAX_GENERATED {
            (self.generated, self.is_outdated) = (Generated::default(), true);
        }
        self.generated.note(time, code);
    }

    fn frame(&mut self, address: Address, time: Timestamp) -> Arc<Frame> {
        if self.is_outdated && time >= self.next_renewal {
            self.next_renewal = time + CHECK_EVERY;
            // Samples from a little earlier may still be waiting.
            self.generated.forget_before(time - CHECK_EVERY);
            (self.frames, self.is_outdated) = (Recent::new(MAX_FRAMES), false);
        }
        if let Some(symbol) = self.generated.find(address.0, time) {
            return Arc::new(Frame::new(address, symbol));
        }
        if let Some((frame, _)) = self.frames.get(address).filter(|it| time < it.1) {
            return frame;
        }
        let text = (self.lookup)(address).unwrap_or_default();
        let answer = Answer::parse(&text, address);
        // Modules come and go with no event.
        let until = match &answer {
            Some(answer) if !answer.is_in_module => Timestamp::NEVER,
            _ => time + CHECK_EVERY,
        };
        let symbol = answer.map(|it| self.symbol(&it));
        let frame = Frame::new(address, symbol.ok_or(Reason::NoKernelSymbol));
        self.frames.insert(address, (Arc::new(frame), until)).0
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use super::*;

    const ADDRESS: Address = Address(0x1010);

    /// A kernel that gives these answers in turn, and no more.
    fn answering(answers: &'static [&str]) -> AskedNames {
        let answers = Mutex::new(answers.iter());
        let next = move |_| Some(answers.lock().ok()?.next()?.to_string());
        AskedNames::new(Arc::new(next))
    }

    fn names(kernel: &mut AskedNames, milliseconds: &[u64]) -> String {
        let names = milliseconds.iter().map(|it| {
            let frame = kernel.frame(ADDRESS, Timestamp(it * 1_000_000));
            let name = frame.symbol.as_ref().map(|it| it.name.to_string());
            name.unwrap_or("?".into())
        });
        Vec::from_iter(names).join(" ")
    }

    #[test]
    fn the_kernels_own_code_is_asked_about_once() {
        let mut kernel = answering(&["vfs_write+0x10/0x4a0"]);
        assert_eq!(names(&mut kernel, &[1, 9000]), "vfs_write vfs_write");
        let symbol = kernel.frame(ADDRESS, Timestamp(1)).symbol.clone().unwrap();
        assert_eq!((symbol.start, symbol.size), (0x1000, 0x4a0));
    }

    #[test]
    fn a_module_is_asked_about_again_and_marks_name_nothing() {
        let mut kernel = answering(&[
            "read+0x10/0x40 [one]",
            "0x1010",
            "write+0x10/0x40 [other]",
            "__irqentry_text_end+0x10/0x40",
        ]);
        let times = [1, 500, 2000, 4000, 6000];
        assert_eq!(names(&mut kernel, &times), "read read ? write ?");
    }

    #[test]
    fn an_event_comes_before_an_answer_until_events_are_lost() {
        let mut kernel = answering(&["later+0x10/0x40"]);
        let code = KernelCode {
            range: Address(0x1000)..Address(0x1040),
            name: "loaded".into(),
            is_gone: false,
        };
        kernel.note_code(Timestamp(5_000_000), code);
        assert_eq!(names(&mut kernel, &[1, 10]), "? loaded");
        kernel.note_loss();
        assert_eq!(names(&mut kernel, &[9000]), "later");
    }
}
