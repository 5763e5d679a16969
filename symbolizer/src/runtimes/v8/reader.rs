//! The reader of a process that has V8 in it.

use std::sync::Arc;

use super::NODE;
use super::frames::Running;
use super::layout::{self, Engine};
use crate::event::CaptureRequest;
use crate::profile::{Frame, ReadRuntime, Reason};
use crate::runtimes::reader::{Image, Memory, Reader, Sampled, UserStack};
use crate::unwind::{Activation, CodeClass, CodeRecord};

#[derive(Debug)]
struct V8 {
    version: [u32; 2],
    /// `None` if the version is not supported.
    running: Option<Running>,
}

pub(super) fn attach(image: Image<'_>) -> Option<Box<dyn Reader>> {
    let version = layout::version(image)?;
    let running = Engine::of(image, version).map(Running::new);
    Some(Box::new(V8 { version, running }))
}

impl Reader for V8 {
    fn runtime(&self) -> ReadRuntime {
        let [major, minor] = self.version;
        ReadRuntime {
            name: NODE.name.into(),
            version: format!("with V8 {major}.{minor}"),
            is_supported: self.running.is_some(),
        }
    }

    fn request(&self) -> Option<CaptureRequest> {
        Some(CaptureRequest::new(
            "capture_v8",
            &self.running.as_ref()?.engine.layout,
        ))
    }

    fn fork(&self) -> Box<dyn Reader> {
        let running = self.running.as_ref().map(|it| Running::new(it.engine));
        Box::new(Self { running, ..*self })
    }

    fn excuse(&self) -> Option<Reason> {
        self.running.is_none().then_some(Reason::UnsupportedRuntime)
    }

    fn preview(
        &mut self,
        sample: Sampled<'_>,
        is_generated: &mut dyn FnMut(u64) -> bool,
        memory: &mut dyn Memory,
    ) {
        if let Some(running) = &mut self.running {
            running.preview(sample, is_generated, memory);
        }
    }

    fn code(&mut self, ip: u64, sample: Sampled<'_>, _: &mut dyn Memory) -> Option<CodeRecord> {
        self.running
            .as_ref()
            .filter(|_| ip == sample.user.ip.0)?
            .leaf_code(sample)
    }

    fn frame(
        &mut self,
        stack: &[Activation],
        sample: Sampled<'_>,
        memory: &mut dyn Memory,
    ) -> Option<Arc<Frame>> {
        stack
            .last()
            .filter(|it| it.class == CodeClass::Unannounced)?;
        let frame = self.running.as_mut()?.frame(stack, sample, memory);
        frame.filter(|it| it.symbol.is_ok() || !sample.has_files)
    }

    fn finish(&mut self, stack: &mut UserStack, sample: Sampled<'_>, memory: &mut dyn Memory) {
        if let Some(running) = self.running.as_mut().filter(|_| !sample.is_refused) {
            running.finish(stack, sample, memory);
        }
    }
}
