//! From wire entries to the model.

use std::sync::Arc;

use foldhash::HashSet;

use super::wire;
use crate::profile::{
    Counter, Deployment, Frame, InlinedCall, JitDetail, JitFile, LineRow, Losses, Machine, Module,
    Placement, Process, ReadRuntime, Run, Service, SourceLine, Status, Symbol, UnwindData,
};
use crate::units::{Address, Pid, ProcessId, Timestamp};

/// The file repeats names and leaves them to the compressor. In memory they are shared.
#[derive(Default)]
pub(super) struct Decoder {
    texts: HashSet<Arc<str>>,
    modules: HashSet<Arc<Module>>,
}

impl Decoder {
    pub(super) fn text(&mut self, text: &str) -> Arc<str> {
        self.texts.get(text).cloned().unwrap_or_else(|| {
            let text = Arc::<str>::from(text);
            self.texts.insert(text.clone());
            text
        })
    }

    fn line(&mut self, line: Option<wire::Line>) -> Option<SourceLine> {
        line.map(|(file, line)| SourceLine {
            file: self.text(file),
            line,
        })
    }

    fn module(&mut self, path: &str, build_id: &[u8]) -> Arc<Module> {
        let module = Module {
            path: path.into(),
            build_id: build_id.into(),
        };
        self.modules.get(&module).cloned().unwrap_or_else(|| {
            let module = Arc::new(module);
            self.modules.insert(module.clone());
            module
        })
    }

    /// `None` if it refers to a symbol that is not among `symbols`.
    pub(super) fn frame(
        &mut self,
        frame: wire::Frame,
        link: Option<wire::Link>,
        symbols: &[Arc<Symbol>],
    ) -> Option<Frame> {
        Some(Frame {
            address: Address(frame.address),
            symbol: match frame.symbol {
                Ok(symbol) => Ok(symbol.get(symbols)?.clone()),
                Err(reason) => Err(reason.into()),
            },
            placement: frame.placement.map(|(path, build_id, file_offset)| {
                let link_address = link
                    .as_ref()
                    .map(|link| file_offset.wrapping_add(link.bias));
                let distance = link_address.zip(link.and_then(|link| link.into_function));
                Placement {
                    module: self.module(path, build_id),
                    file_offset,
                    link_address,
                    unnamed_function: distance.map(|(address, into)| address.wrapping_sub(into)),
                }
            }),
            line: self.line(frame.line),
            inlined: frame
                .inlined
                .0
                .into_iter()
                .map(|(name, line)| InlinedCall {
                    name: self.text(name),
                    line: self.line(line),
                })
                .collect(),
        })
    }

    /// `None` if its line table refers to a file that it does not list.
    pub(super) fn symbol(&mut self, wire: wire::Symbol) -> Option<Symbol> {
        let mut symbol = Symbol::new(wire.kind.into(), wire.name, wire.start, wire.size);
        if let Some(jit) = wire.jit {
            symbol.jit = Some(self.jit_detail(jit)?);
        }
        Some(symbol)
    }

    fn jit_detail(&mut self, jit: wire::JitDetail) -> Option<JitDetail> {
        let files: Vec<_> = jit.files.0.iter().map(|file| self.text(file)).collect();
        let (mut lines, mut offset) = (Vec::with_capacity(jit.rows.0.len()), 0u32);
        for row in jit.rows.0 {
            offset = offset.wrapping_add(row.advance);
            let source = match row.source {
                Some((file, line)) => Some(SourceLine {
                    file: files.get(file as usize)?.clone(),
                    line,
                }),
                None => None,
            };
            lines.push(LineRow { offset, source });
        }
        lines.sort_by_key(|row| row.offset);
        Some(JitDetail {
            origin: jit.origin.into(),
            writer_pid: Pid(jit.writer_pid),
            index: jit.index,
            loaded: Timestamp(jit.loaded),
            lines,
            unwind: jit.unwind.map(|data| UnwindData {
                eh_frame: data.eh_frame.into(),
                eh_frame_hdr: data.eh_frame_hdr.into(),
                eh_frame_offset: data.eh_frame_offset,
                mapped_size: data.mapped_size,
            }),
        })
    }
}

pub(super) fn run(run: wire::Run) -> Run {
    Run {
        started: Timestamp(run.started),
        started_unix_ns: run.started_unix_ns,
        frequency: run.frequency,
        target: run.target.into(),
        kernel_release: run.kernel_release.into(),
        hooks: run.hooks.map(Into::into),
        ..Run::default()
    }
}

pub(super) fn detailed(run: &Run, details: wire::RunDetails) -> Run {
    let counter = |(name, frequency): (&str, _)| Counter {
        name: name.into(),
        frequency,
    };
    Run {
        machine: Machine {
            architecture: details.architecture.into(),
            name: details.host.into(),
            pid_space: details.pid_space.into(),
        },
        has_waits: details.has_waits,
        counters: details.counters.0.into_iter().map(counter).collect(),
        ..run.clone()
    }
}

pub(super) fn process(
    process: wire::Process,
    switches: &[&str],
    runtime: Option<wire::ReadRuntime>,
) -> Process {
    let jit_files = process.jit_files.0.into_iter().map(|file| JitFile {
        path: file.path.into(),
        format: file.format.into(),
        bytes_read: file.bytes_read,
        loads: file.loads,
        damaged: file.damaged,
        written: file.written.map(Timestamp),
    });
    Process {
        id: ProcessId(process.id),
        pid: Pid(process.pid),
        inner_pid: process.inner_pid.map(Pid),
        comm: process.comm.into(),
        deployment: Deployment {
            container: process.container.map(Into::into),
            ..Deployment::default()
        },
        service: Service::default(),
        binaries: process.binaries.0.into_iter().map(Into::into).collect(),
        jit_files: jit_files.collect(),
        ended: process.ended.map(Timestamp),
        switches: switches.iter().map(|&it| it.into()).collect(),
        read_runtime: runtime.map(|runtime| ReadRuntime {
            name: runtime.name.into(),
            version: runtime.version.into(),
            is_supported: runtime.is_supported,
        }),
    }
}

pub(super) fn add_details(process: &mut Process, details: wire::ProcessDetails) {
    process.deployment = Deployment {
        container: details.container.map(Into::into),
        pod: details.pod.map(Into::into),
        unit: details.unit.map(Into::into),
    };
    process.service = Service {
        declared: details.service.map(Into::into),
        script: details.script.map(Into::into),
    };
}

pub(super) fn status(status: wire::Status) -> Status {
    Status {
        time: Timestamp(status.time),
        lost: Losses {
            samples: status.lost_samples,
            events: status.lost_events,
            side_band: status.lost_side_band,
        },
        markers_seen: status.markers_seen,
        writes_seen: status.writes_seen,
        backlog_bytes: status.backlog_bytes,
    }
}
