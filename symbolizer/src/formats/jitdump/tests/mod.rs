mod damage;
mod properties;
mod writers;

use super::*;
use crate::formats::build::{BARE_HEADER, Dump};

/// A time and an address such as real files have.
const T: u64 = 1_117_955_806_858;
const A: u64 = 0x7f4f_a5fc_5000;

const CODE: &[u8] = b"\x55\x48\x89\xe5\xb8\x01\0\0\0\x48\xff\xcf\x75\xfb\x5d\xc3";

fn dump(big_endian: bool) -> Dump {
    let mut dump = Dump::headless(4242, big_endian);
    dump.header(0, 0);
    dump
}

fn in_both_orders(test: impl Fn(Dump)) {
    [false, true].map(dump).into_iter().for_each(test);
}

/// Appends the three records that V8 writes for a function, as the `n`th.
fn function(dump: &mut Dump, n: u64, name: &str) {
    let (time, address) = (T + n * 1000, A + n * 0x100);
    dump.debug(
        time,
        address,
        &[(0, 3, b"/srv/app.js"), (4, 4, b"/srv/app.js")],
    );
    dump.unwind(time + 1, BARE_HEADER, 20, 0);
    dump.load(time + 2, address, name, CODE);
}

fn brief(item: Item<'_>) -> String {
    match item {
        Item::Header(_) => "header".into(),
        Item::Damage(damage) => format!("{:?} at {}", damage.kind, damage.offset),
        Item::Record(record) => match record.body {
            Body::Load(load) => load.name.escape_ascii().to_string(),
            Body::Move(_) => "move".into(),
            Body::DebugInfo(_) => "debug".into(),
            Body::Close => "close".into(),
            Body::UnwindInfo(_) => "unwind".into(),
            Body::Unknown(id) => format!("unknown {id}"),
        },
    }
}

fn run<'a, R>(
    mut parser: Parser,
    pieces: impl IntoIterator<Item = &'a [u8]>,
    ended: bool,
    describe: impl Fn(Item<'_>) -> R,
) -> Vec<R> {
    let (mut seen, mut position) = (Vec::new(), parser.position());
    for piece in pieces {
        parser.feed(piece, |item| seen.push(describe(item)));
        position += piece.len() as u64;
        assert_eq!(parser.position(), position);
    }
    if ended {
        parser.finish(|item| seen.push(describe(item)));
    }
    seen
}

/// Also checks that a byte at a time gives the same.
fn read(file: &[u8], ended: bool) -> Vec<String> {
    let whole = run(Parser::new(), [file], ended, brief);
    assert_eq!(run(Parser::new(), file.chunks(1), ended, brief), whole);
    whole
}

/// What a reader has while the writer is still running.
fn so_far(dump: &Dump) -> Vec<String> {
    read(&dump.bytes, false)
}

fn load_at(dump: &Dump, position: usize) -> Load<'_> {
    match dump.decoded(position).body {
        Body::Load(load) => load,
        other => panic!("{other:?} is no load"),
    }
}
