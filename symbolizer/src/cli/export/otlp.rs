//! `jitsym export --format otlp`, and `--otlp URL`.

use std::io::Write as _;
use std::path::Path;

use anyhow::bail;
use flate2::Compression;
use flate2::write::GzEncoder;

use super::{Args, is_gzip, output};
use crate::cli::{filter, say, warn};
use crate::export::otlp::{self, Answer, Backend, Labelling, Limits, Variables};
use crate::profile::{Events, Selection};

pub(super) fn run(args: &Args) -> anyhow::Result<()> {
    let variables = Variables::of_environment();
    let labelling = Labelling::new(&variables, args.with_ids)?;
    let backend = (args.otlp.as_deref()).map(|url| Backend::new(Some(url), &variables));
    let backend = backend.transpose()?;
    let (profile, mut filter) = args.open()?;
    if !args.view.event.is_set() && profile.run().has_waits {
        filter.events = Events::Wall;
    }
    let selection = filter::select(&profile, &filter)?;
    if let Some(path) = &args.output {
        write(path, &selection, &labelling)?;
    }
    if let Some(backend) = backend {
        send(&backend, &selection, &labelling)?;
    }
    filter::advise(&selection);
    Ok(())
}

fn write(path: &Path, selection: &Selection, labelling: &Labelling) -> anyhow::Result<()> {
    let request = otlp::requests(selection, labelling, Limits::NONE).next();
    let body = request.map(|it| it.body).unwrap_or_default();
    output::write(path, |out| match is_gzip(path) {
        true => {
            let mut out = GzEncoder::new(out, Compression::default());
            out.write_all(&body).and_then(|()| out.try_finish())
        }
        false => out.write_all(&body),
    })
}

fn send(backend: &Backend, selection: &Selection, labelling: &Labelling) -> anyhow::Result<()> {
    let (mut sent, total) = (0, selection.sample_count());
    for request in otlp::requests(selection, labelling, Limits::BACKEND) {
        let request = backend.pack(request);
        match backend.send_with_retries(&request) {
            Answer::Taken(warning) => {
                warning.inspect(|it| warn(format_args!("{backend} took a request, but {it}")));
                sent += request.samples;
            }
            Answer::PartlyTaken(cause)
            | Answer::Refused(cause)
            | Answer::TooLarge(cause)
            | Answer::Unavailable(cause, _) => {
                bail!(
                    "cannot push to {backend}, which has taken {sent} of {total} samples: {cause}"
                )
            }
        }
    }
    say(format_args!("{sent} samples delivered to {backend}"));
    Ok(())
}
