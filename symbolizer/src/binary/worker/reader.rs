//! The worker's end: answers requests about one binary.

use std::fs::File;
use std::io;
use std::os::fd::AsFd as _;

use super::confine;
use super::dwarf::DebugInfo;
use super::functions::FunctionList;
use super::go::Pclntab;
use super::mapped::MappedFile;
use super::plt;
use super::protocol::{Failure, Reply, Request, Source, Wanted};
use super::ready_to_run;
use crate::binary::symbol_table::Coverage;
use crate::host::channel::Channel;
use crate::host::helper::Isolation;

/// Asks jitsym for a further file.
pub(super) type Ask<'a> = &'a dyn Fn(Wanted) -> Option<MappedFile>;

pub(super) fn serve(channel: Channel, isolation: Isolation) -> io::Result<()> {
    let receive_file = || channel.receive::<()>().map(|((), file)| file);
    let log = receive_file()?.ok_or(io::ErrorKind::InvalidInput)?;
    if isolation == Isolation::Process {
        confine::log_to(&log);
        confine::enter()?;
    }
    let set_deadline =
        |is_busy| (isolation == Isolation::Process).then(|| confine::set_deadline(is_busy));
    set_deadline(true);
    let ask = |wanted| {
        channel.send(&Reply::Wants(wanted), None).ok()?;
        MappedFile::new(receive_file().ok()??.into()).ok()
    };
    let binary = receive_file()?.ok_or(io::ErrorKind::InvalidInput)?;
    let mut reader = match Reader::new(binary.into()) {
        Ok(reader) => reader,
        Err(failure) => {
            channel.receive::<Request>()?;
            return channel.send(&Reply::Failed(failure), None);
        }
    };
    loop {
        set_deadline(false);
        let (request, _) = channel.receive()?;
        set_deadline(true);
        let answer = match request {
            Request::Symbols => reader
                .symbols(&ask)
                .map(|table| (Reply::Symbols, Some(table))),
            Request::Sources(addresses) => reader
                .sources(&addresses, &ask)
                .map(|it| (Reply::Sources(it), None)),
        };
        let (reply, file) = answer.unwrap_or_else(|failure| (Reply::Failed(failure), None));
        channel.send(&reply, file.as_ref().map(File::as_fd))?;
    }
}

pub(in crate::binary) struct Reader {
    binary: MappedFile,
    /// Read at the first request for sources.
    lines: Option<(Option<DebugInfo>, Option<Pclntab>)>,
}

impl Reader {
    pub(in crate::binary) fn new(binary: File) -> Result<Self, Failure> {
        Ok(Self {
            binary: MappedFile::new(binary)?,
            lines: None,
        })
    }

    /// Reads all that the file holds by itself, for a fuzzer.
    #[cfg(feature = "internals")]
    pub(in crate::binary) fn exercise(&mut self, addresses: &[u64]) -> Option<File> {
        let _ = self.sources(addresses, &|_| None);
        self.symbols(&|_| None).ok()
    }

    /// Every function that any table names, as a [`SymbolTable`](crate::binary::symbol_table::SymbolTable).
    fn symbols(&self, ask: Ask<'_>) -> Result<File, Failure> {
        let binary = &self.binary;
        if let Some(image) = &binary.layout.ready_to_run {
            return ready_to_run::symbols(binary, image);
        }
        let debug_file = (!binary.layout.has_symbols())
            .then(|| ask(Wanted::DebugFile))
            .flatten();
        let debug_file = debug_file.filter(|file| file.layout.has_symbols());
        let mut functions = FunctionList::new(binary.elf());
        let mut coverage = match &debug_file {
            Some(debug_file) => functions.add_file(debug_file)?,
            None => Coverage::Exported,
        };
        if coverage != Coverage::Complete {
            coverage = match functions.add_file(binary)? {
                Coverage::Exported => coverage,
                own => own,
            };
        }
        if coverage != Coverage::Complete
            && let Some(table) = Pclntab::find(binary.elf(), binary.bytes())
        {
            table.for_each_function(binary.bytes(), |name, code| {
                functions.add(name, code.start, code.end - code.start)
            });
        }
        functions.tidy();
        plt::add_stubs(binary.elf(), &mut functions);
        functions.tidy();
        functions.write(coverage)
    }

    fn sources(&mut self, addresses: &[u64], ask: Ask<'_>) -> Result<Option<Vec<Source>>, Failure> {
        let binary = &self.binary;
        let (dwarf, go) = match &mut self.lines {
            Some(lines) => lines,
            unread => unread.insert((
                DebugInfo::open(binary, ask)?,
                Pclntab::find(binary.elf(), binary.bytes()),
            )),
        };
        if dwarf.is_none() && go.is_none() {
            return Ok(None);
        }
        let source = |&address: &u64| {
            let from_dwarf = dwarf.as_ref().and_then(|it| it.source(address, ask));
            from_dwarf
                .or_else(|| go.as_ref()?.source(binary.bytes(), address))
                .unwrap_or_default()
        };
        Ok(Some(addresses.iter().map(source).collect()))
    }
}
