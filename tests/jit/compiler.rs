//! Puts code into memory and announces it.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};

use crate::arena::{self, Arena, BASE};
use crate::jitdump::{AnnouncedCode, Encoder};
use crate::output::Output;
use crate::script::{self, Step};
use crate::{native, x86};

pub(crate) struct Compiler {
    arena: Arena,
    generations: HashMap<u64, AnnouncedCode>,
    next_index: u64,
    map: Option<Output>,
    dump: Option<(Output, Encoder)>,
}

impl Compiler {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self {
            arena: Arena::anonymous()?,
            generations: HashMap::new(),
            next_index: 0,
            map: None,
            dump: None,
        })
    }

    /// Carries out a step on code or on a JIT file.
    pub(crate) fn apply(&mut self, step: &Step) -> Result<()> {
        match step.word(0)? {
            "memory" => Arena::new(step).map(|arena| self.arena = arena),
            "load" => self.load(step),
            "announce" => self.announce(&self.function(step.number(1)?)?.clone(), step),
            "move" => self.relocate(step),
            "library" => {
                self.arena = Arena::library(native::library_spin())?;
                let function = self.describe(0, Vec::new(), Vec::new());
                self.generations.insert(step.number(1)?, function);
                Ok(())
            }
            "flood" => self.flood(step),
            "open" => self.open(step.word(1)?, step),
            "close" if step.word(1)? == "map" => self.map.take().map(drop).context("not open"),
            "close" => self.dump.take().map(drop).context("not open"),
            "raw" => self.output(step)?.write(&step.bytes(2)?),
            "header" => self.write_record(Encoder::header),
            "finish" => self.write_record(Encoder::close),
            "flush" => self.output(step)?.flush(),
            "truncate" => self.output(step)?.truncate(),
            "unlink" => self.output(step)?.unlink(),
            "rename" => self.output(step)?.rename(step.path(2)?),
            _ => bail!("there is no such step"),
        }
    }

    pub(crate) fn function(&self, generation: u64) -> Result<&AnnouncedCode> {
        let function = self.generations.get(&generation);
        function.context("that generation was never loaded")
    }

    pub(crate) fn open(&mut self, format: &str, step: &Step) -> Result<()> {
        match format {
            "map" => self.map = Some(Output::open(step, "/tmp/perf-$pid.map", false)?),
            "dump" => {
                let output = Output::open(step, "jit-$pid.dump", !step.flag("no-marker"))?;
                self.dump = Some((output, Encoder::new(step)?));
                if !step.flag("no-header") {
                    self.write_record(Encoder::header)?;
                }
            }
            _ => bail!("a file is `map` or `dump`"),
        }
        Ok(())
    }

    /// Compiles `hot_a`, `hot_b` and `driver`, and returns the address of the last.
    pub(crate) fn compile_hot(&mut self) -> Result<u64> {
        let driver = x86::driver(&[(0x100, 3_000_000), (0x200, 1_000_000)]);
        for (offset, name, code) in [
            (0x100, "hot_a", x86::spinner(0x100)),
            (0x200, "hot_b", x86::spinner(0x100)),
            (0, "driver", driver),
        ] {
            self.arena.write(offset, &code)?;
            let function = self.describe(offset, name.into(), code);
            self.announce(&function, &Step::default())?;
        }
        Ok(BASE)
    }

    fn describe(&mut self, offset: u64, name: Vec<u8>, code: Vec<u8>) -> AnnouncedCode {
        self.next_index += 1;
        AnnouncedCode {
            address: BASE + offset,
            name,
            code,
            index: self.next_index,
        }
    }

    fn load(&mut self, step: &Step) -> Result<()> {
        let generation = step.number(1)?;
        let (offset, size) = (step.number_or("at", 0)?, step.number_or("size", 0x100)?);
        ensure!((32..=arena::SIZE).contains(&size), "no code has that size");
        let default_name = format!("gen_{generation:02}");
        let name = script::bytes(step.option("name").unwrap_or(&default_name))?;
        let code = x86::spinner(size as usize);
        self.arena.write(offset, &code)?;
        let function = self.describe(offset, name, code);
        self.announce(&function, step)?;
        self.generations.insert(generation, function);
        Ok(())
    }

    fn announce(&mut self, function: &AnnouncedCode, step: &Step) -> Result<()> {
        let wanted = |format| step.option("to").is_none_or(|to| to == format);
        if let Some(map) = self.map.as_mut().filter(|_| wanted("map")) {
            let numbers = format!("{:x} {:x} ", function.address, function.code.len());
            map.write(&[numbers.as_bytes(), &function.name, b"\n"].concat())?;
        }
        if let Some((dump, encoder)) = self.dump.as_mut().filter(|_| wanted("dump")) {
            let mut function = function.clone();
            function.index = step.number_or("index", function.index)?;
            dump.write(&encoder.load(&function, !step.flag("no-code")))?;
        }
        Ok(())
    }

    fn relocate(&mut self, step: &Step) -> Result<()> {
        let (generation, offset) = (step.number(1)?, step.number_or("at", 0)?);
        let mut function = self.function(generation)?.clone();
        self.arena.write(offset, &function.code)?;
        let from = std::mem::replace(&mut function.address, BASE + offset);
        self.write_record(|encoder| encoder.moved(&function, from))?;
        self.generations.insert(generation, function);
        Ok(())
    }

    /// Announces 16-byte functions from the middle of the arena upwards.
    fn flood(&mut self, step: &Step) -> Result<()> {
        let count = step.number(1)?;
        let addresses = step.number_or("addresses", count)?.max(1);
        let name_bytes = step.number_or("name-bytes", 0)? as usize;
        for number in 0..count {
            let mut name = format!("filler_{}", self.next_index).into_bytes();
            name.resize(name.len().max(name_bytes), b'x');
            let offset = arena::SIZE / 2 + number % addresses * 16;
            let function = self.describe(offset, name, vec![0xcc; 16]);
            self.announce(&function, step)?;
        }
        Ok(())
    }

    fn write_record(&mut self, encode: impl FnOnce(&Encoder) -> Vec<u8>) -> Result<()> {
        let (dump, encoder) = self.dump.as_mut().context("no dump is open")?;
        dump.write(&encode(encoder))
    }

    fn output(&mut self, step: &Step) -> Result<&mut Output> {
        match step.word(1)? {
            "map" => self.map.as_mut(),
            "dump" => self.dump.as_mut().map(|(output, _)| output),
            _ => None,
        }
        .context("that file is not open")
    }
}
