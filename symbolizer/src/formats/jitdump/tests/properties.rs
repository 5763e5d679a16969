//! What holds for every file.

use proptest::prelude::*;
use proptest::sample::Index;

use super::*;
use crate::formats::build::{damaged, pieces, seeded};
use crate::formats::pairing::Pairer;
use crate::formats::{lines, unwind};

fn dumps() -> impl Strategy<Value = Dump> {
    // Real code is full of small numbers, which is what the start of a record looks like.
    let byte = prop_oneof![3 => Just(0u8), 1 => 0..5u8, 1 => any::<u8>()];
    let record = (0..6, "[ -~]{0,40}", prop::collection::vec(byte, 0..150));
    let records = prop::collection::vec(record, 0..8);
    (any::<bool>(), prop_oneof![Just(0), Just(T)], records).prop_map(
        |(big_endian, start, records)| {
            let mut dump = dump(big_endian);
            for (n, (kind, name, code)) in (0..).zip(records) {
                let (time, address) = (start + n, A + n / 2 * 0x100);
                match kind {
                    0 => dump.debug(time, address, &[(64, 2, name.as_bytes()), (70, 3, b"\xff")]),
                    1 => dump.unwind(time, &[&code, BARE_HEADER].concat(), 20, 0),
                    2 => dump.moved(time, A, address, 16, n),
                    3 => dump.close(time),
                    _ => dump.load(time, address, &name, &code),
                };
            }
            dump
        },
    )
}

fn files() -> impl Strategy<Value = Vec<u8>> {
    let noise = any::<Vec<u8>>().prop_map(|noise| [dump(false).bytes, noise].concat());
    prop_oneof![6 => damaged(dumps().prop_map(|dump| dump.bytes)), 1 => noise, 1 => any::<Vec<u8>>()]
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_valid_file_gives_each_record_and_no_damage(dump in dumps()) {
        let records = (0..dump.spans.len()).map(|position| brief(Item::Record(dump.decoded(position))));
        prop_assert_eq!(&read(&dump.bytes, true)[1..], records.collect::<Vec<_>>());
    }

    #[test]
    fn any_split_parses_as_the_whole_does(file in files(), cuts: Vec<Index>, ended: bool) {
        let parse = |pieces| run(Parser::new(), pieces, ended, |item| format!("{item:?}"));
        let whole = parse(vec![&*file]);
        prop_assert_eq!(&parse(pieces(&file, &cuts)), &whole);
        prop_assert_eq!(&parse(pieces(&file, &cuts[..cuts.len().min(2)])), &whole);
        prop_assert_eq!(&parse(file.chunks(1).collect()), &whole);
    }

    #[test]
    fn whatever_is_parsed_can_be_read_again_and_used(file in files()) {
        let (mut parser, mut pairer, mut header) = (Parser::new(), Pairer::default(), Header::default());
        let mut host = dump(false);
        let load = load_at(host.load(T, A, "JS:*f /a.js:1:1", &[0x90; 100]), 0);
        parser.feed(&file, |item| match item {
            Item::Header(new) => header = new,
            Item::Record(record) => {
                let bytes = &file[record.span.start as usize..record.span.end as usize];
                // The header may be lost, so the order is not always known.
                let again = [false, true].map(|order| Record::decode(bytes, order).map(|it| it.body));
                assert!(again.contains(&Some(record.body)));
                pairer.push(&record);
                match record.body {
                    Body::DebugInfo(debug) => {
                        let rows = lines::table(&debug, &load, &header);
                        assert!(rows.is_sorted_by(|a, b| a.offset < b.offset));
                    }
                    Body::UnwindInfo(info) => if let Some(parts) = unwind::split(&info, &load) {
                        assert_eq!(parts.eh_frame.len() + parts.eh_frame_hdr.len(), info.data.len());
                    },
                    _ => {}
                }
            }
            Item::Damage(damage) => assert!(damage.offset < file.len() as u64),
        });
    }
}
