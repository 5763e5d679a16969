//! Spells out instructions, and puts samples and source lines beside them.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::HashSet;
use iced_x86::{Formatter, GasFormatter, IntelFormatter, OpKind};

use super::code::Code;
use super::decode::{self, Piece};
use super::model::{Instruction, Row, Source, Syntax};
use super::targets::Targets;
use crate::profile::{FunctionId, Functions, Weight};
use crate::views::label;

const OPERAND_COLUMN: usize = 8;
const MAX_CALLEES: usize = 3;

pub(super) fn build(
    functions: &Functions,
    code: &Code,
    targets: &Targets,
    syntax: Syntax,
) -> Vec<Row> {
    let (address, size) = (code.address.0, code.bytes.len());
    let sites = || code.sites.range(..size);
    let starts: Vec<_> = sites()
        .filter(|(_, site)| site.weight.own > 0)
        .map(|(&at, _)| at)
        .collect();
    let returns: Vec<_> = sites()
        .filter(|(_, site)| !site.callees.is_empty())
        .map(|(&at, _)| at + 1)
        .collect();
    let pieces = decode::split(&code.bytes, address, &starts, &returns);
    let jumps = pieces
        .iter()
        .filter_map(|piece| decode::local_target(piece.instruction.as_ref()?, address, size));
    let jumped_to: HashSet<_> = jumps.collect();
    let is_padding = |piece: &Piece| {
        piece
            .instruction
            .is_some_and(|instruction| instruction.code() == iced_x86::Code::Int3)
            && !code.sites.contains_key(&piece.span.start)
            && !jumped_to.contains(&piece.span.start)
    };
    let mut speller = Speller {
        functions,
        code,
        targets,
        syntax,
        formatter: formatter(syntax),
    };
    let (mut rows, mut place) = (Vec::new(), None);
    let mut runs = pieces
        .chunk_by(|a, b| is_padding(a) && is_padding(b))
        .peekable();
    while let Some(run @ [piece, ..]) = runs.next() {
        // Where pieces overlap, each offset belongs to the last one that starts at or before it.
        let span = piece.span.start..runs.peek().map_or(size, |next| next[0].span.start);
        let line = code.line(span.clone());
        if line != place {
            place.clone_from(&line);
            rows.push(Row::Source(Source {
                place: line,
                text: None,
                weight: None,
            }));
        }
        let (text, remark) = match &piece.instruction {
            Some(instruction) if run.len() > 1 => (
                speller.text(instruction),
                Some(format!("{} times", run.len())),
            ),
            Some(instruction) => (
                speller.text(instruction),
                speller.remark(instruction, span.clone()),
            ),
            None => (speller.data(piece.span.clone()), None),
        };
        let mut weight = Weight::default();
        for (_, site) in code.sites.range(span.clone()) {
            weight.own += site.weight.own;
            weight.total += site.weight.total;
        }
        rows.push(Row::Instruction(Instruction {
            offset: span.start,
            text,
            remark,
            weight,
            is_target: jumped_to.contains(&span.start),
        }));
    }
    rows
}

fn formatter(syntax: Syntax) -> Box<dyn Formatter> {
    let mut formatter: Box<dyn Formatter> = match syntax {
        Syntax::Intel => Box::new(IntelFormatter::new()),
        Syntax::Att => Box::new(GasFormatter::new()),
    };
    let options = formatter.options_mut();
    options.set_first_operand_char_index(OPERAND_COLUMN as u32);
    options.set_hex_prefix("0x");
    options.set_hex_suffix("");
    options.set_uppercase_hex(false);
    options.set_show_branch_size(false);
    options.set_rip_relative_addresses(true);
    formatter
}

struct Speller<'a> {
    functions: &'a Functions<'a>,
    code: &'a Code<'a>,
    targets: &'a Targets<'a>,
    syntax: Syntax,
    formatter: Box<dyn Formatter>,
}

impl Speller<'_> {
    fn local_target(&self, instruction: &iced_x86::Instruction) -> Option<usize> {
        decode::local_target(instruction, self.code.address.0, self.code.bytes.len())
    }

    fn text(&mut self, instruction: &iced_x86::Instruction) -> String {
        let mut text = String::new();
        let Some(target) = decode::near_target(instruction) else {
            self.formatter.format(instruction, &mut text);
            return text;
        };
        self.formatter.format_mnemonic(instruction, &mut text);
        match self.local_target(instruction) {
            Some(offset) => line_up(&text, &format!("+{offset:#x}")),
            None => line_up(&text, &format!("{target:#x}")),
        }
    }

    fn data(&self, span: Range<usize>) -> String {
        let bytes: Vec<_> = self.code.bytes[span]
            .iter()
            .map(|byte| format!("{byte:#04x}"))
            .collect();
        let directive = match self.syntax {
            Syntax::Intel => "db",
            Syntax::Att => ".byte",
        };
        line_up(directive, &bytes.join(","))
    }

    fn remark(&self, instruction: &iced_x86::Instruction, span: Range<usize>) -> Option<String> {
        let is_call = decode::is_call(instruction);
        let named = if let Some(target) = decode::near_target(instruction) {
            let is_plain_jump = !is_call && self.local_target(instruction).is_some();
            (!is_plain_jump).then(|| self.targets.code(target))?
        } else if instruction.is_ip_rel_memory_operand() {
            let address = instruction.ip_rel_memory_address();
            self.targets
                .pointer(address)
                .or_else(|| self.targets.slot(address))
        } else if instruction.op1_kind() == OpKind::Immediate64 {
            self.targets.pointer(instruction.immediate64())
        } else {
            None
        };
        named.or_else(|| self.callees(span).filter(|_| is_call))
    }

    /// What the samples show a call to have reached.
    fn callees(&self, span: Range<usize>) -> Option<String> {
        let mut sums: BTreeMap<FunctionId, u64> = BTreeMap::new();
        for (&id, samples) in self
            .code
            .sites
            .range(span)
            .flat_map(|(_, site)| &site.callees)
        {
            *sums.entry(id).or_default() += samples;
        }
        let mut callees: Vec<_> = sums.into_iter().collect();
        callees.sort_by_key(|&(_, samples)| Reverse(samples));
        let mut names: Vec<_> = callees
            .iter()
            .take(MAX_CALLEES)
            .map(|&(id, _)| label::name(&self.functions[id]))
            .collect();
        if callees.len() > MAX_CALLEES {
            names.push(format!("{} more", callees.len() - MAX_CALLEES));
        }
        (!names.is_empty()).then(|| format!("sampled in {}", names.join(", ")))
    }
}

fn line_up(mnemonic: &str, operands: &str) -> String {
    format!("{mnemonic:<0$} {operands}", OPERAND_COLUMN - 1)
}
