//! Times the screen's keys on a very large profile.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ratatui::crossterm::event::{Event, KeyCode};

use super::data::SampleWindow;
use super::screen::harness::Harness;
use crate::profile::{self, StackEnd};
use crate::profile::{CodeKind, Frame, Process, Record, Run, Sample, Symbol};
use crate::units::{Address, Pid, ProcessId, Timestamp};

const WINDOW: Duration = Duration::from_secs(10);
const PROCESSES: u64 = 4;
/// How many functions each function calls.
const FAN_OUT: u64 = 8;

/// How long one key took.
#[derive(Clone, Debug)]
pub(crate) struct KeyTime {
    /// What the key did.
    pub action: &'static str,
    /// Until the screen had been drawn again.
    pub answered: Duration,
    /// Until it also showed any new sums that the key called for.
    pub settled: Duration,
}

/// Presses every kind of key on a 200x50 screen, with `functions` distinct functions in the window.
pub(crate) fn press_keys(functions: u64) -> Vec<KeyTime> {
    use KeyCode::{Char, Down, End, Enter, Esc, Home, PageDown, Right};
    let keys = [
        ("down", Down),
        ("page down", PageDown),
        ("last row", End),
        ("first row", Home),
        ("sort by total", Char('s')),
        ("details", Enter),
        ("annotate", Char('a')),
        ("back to details", Esc),
        ("back to functions", Esc),
        ("start a filter", Char('/')),
        ("filter that all match", Char('f')),
        ("filter that few match", Char('7')),
        ("clear the filter", Esc),
        ("flame graph", Char('3')),
        ("flame down", Down),
        ("flame right", Right),
        ("flame zoom", Enter),
        ("start a search", Char('/')),
        ("flame search", Char('7')),
        ("end the search", Esc),
        ("processes", Char('2')),
        ("narrow", Enter),
        ("widen", Esc),
        ("functions", Char('1')),
        ("split tiers", Char('t')),
        ("whole run", Char('m')),
        ("help", Char('?')),
        ("pause", Char('p')),
    ];
    let mut screen = Harness::new(sample_window(functions), 200, 50);
    let time = |(action, key): (_, KeyCode)| {
        let start = Instant::now();
        screen.send(&Event::Key(key.into()));
        let answered = start.elapsed();
        screen.settle();
        let settled = start.elapsed();
        KeyTime {
            action,
            answered,
            settled,
        }
    };
    keys.into_iter().map(time).collect()
}

/// Each process's functions form a tree, and each is the leaf of one sample.
fn sample_window(functions: u64) -> SampleWindow {
    let (run, each) = (
        Run {
            frequency: 99,
            ..Run::default()
        },
        functions.div_ceil(PROCESSES),
    );
    let mut records = Vec::new();
    for number in 1..=PROCESSES {
        let (id, pid) = (ProcessId(number), Pid(number as u32));
        let comm = "node".to_owned();
        records.push(Record::Process(Arc::new(Process {
            id,
            pid,
            comm,
            ..Process::default()
        })));
        let frames: Vec<_> = (0..each).map(frame).collect();
        for leaf in 0..each {
            let path = std::iter::successors(Some(leaf), |at| Some(at.checked_sub(1)? / FAN_OUT));
            records.push(Record::Sample(Sample {
                time: Timestamp::ORIGIN + WINDOW.mul_f64(leaf as f64 / each as f64),
                process: id,
                tid: pid,
                thread_name: "node".into(),
                frames: path.map(|at| Arc::clone(&frames[at as usize])).collect(),
                end: StackEnd::Root,
                event: profile::Event::Cpu,
                weight: run.period(),
            }));
        }
    }
    let mut sample_window = SampleWindow::live(&run, WINDOW, true);
    sample_window.absorb(records);
    sample_window
}

fn frame(number: u64) -> Arc<Frame> {
    let name = format!(
        "JS:*f{number} /srv/app/lib/module{}.js:{number}:1",
        number / 50
    );
    let mut symbol = Symbol::new(CodeKind::Jit, name, number << 8, 64);
    symbol.code = Box::<[u8]>::from([0x90; 64]).into();
    Arc::new(Frame::new(Address(number << 8), Ok(Arc::new(symbol))))
}
