use super::*;
use crate::formats::build::{BARE_HEADER, Dump, FRAMES, orc_header};
use crate::formats::jitdump::Body;

const A: u64 = 0x7f4f_a5fc_5000;

/// The parts of a record for 13 bytes of code, and the offset of its frames.
fn split_of(data: &[&[u8]], header_size: u64) -> Option<(Vec<u8>, Vec<u8>, i64)> {
    let mut dump = Dump::new(1);
    dump.unwind(1, &data.concat(), header_size, 88)
        .load(2, A, "f", &[0x90; 13]);
    let (Body::UnwindInfo(info), Body::Load(load)) = (dump.decoded(0).body, dump.decoded(1).body)
    else {
        panic!();
    };
    let parts = split(&info, &load)?;
    assert_eq!(parts.mapped_size, 88);
    Some((parts.eh_frame, parts.eh_frame_hdr, parts.eh_frame_offset))
}

fn relative_header(to_frames: i32, to_code: i32) -> Vec<u8> {
    let fields = [to_frames, 1, to_code, 0].map(i32::to_le_bytes);
    [&RELATIVE_HEADER, fields.as_flattened()].concat()
}

#[test]
fn in_perfs_order_the_frames_follow_the_aligned_code() {
    let header = relative_header(-24, -36);
    assert_eq!(
        split_of(&[FRAMES, &header], 20),
        Some((FRAMES.into(), header, 16))
    );
    assert_eq!(split_of(&[FRAMES], 0), Some((FRAMES.into(), vec![], 16)));
}

#[test]
fn in_the_specified_order_the_header_places_the_frames() {
    let header = relative_header(16, -16);
    assert_eq!(
        split_of(&[&header, FRAMES], 20),
        Some((FRAMES.into(), header, 36))
    );
}

#[test]
fn orc_gives_the_address_of_its_frames_whole_or_in_part() {
    for size in [12, 8] {
        let header = &orc_header(A - 0xe00)[..size];
        assert_eq!(
            split_of(&[header, FRAMES], size as u64),
            Some((FRAMES.into(), header.into(), -0xe00))
        );
    }
}

#[test]
fn v8s_header_alone_has_no_frames() {
    assert_eq!(
        split_of(&[BARE_HEADER], 20),
        Some((vec![], BARE_HEADER.into(), 16))
    );
}

#[test]
fn nonsense_is_refused() {
    assert_eq!(split_of(&[], 0), None);
    assert_eq!(split_of(&[&[1; 60]], 20), None);
    assert_eq!(split_of(&[&FRAMES[..10], BARE_HEADER], 20), None);
}
