//! Takes one measurement of jitsym's own parts, for `cargo xtask bench`.

fn main() -> anyhow::Result<()> {
    jitsym::internals::measure()
}
