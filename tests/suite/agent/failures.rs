//! Backends that fail. Each sample is delivered once, or counted as dropped.

use std::net::TcpListener;

use jitsym_tests::{Agent, Ending, Lab, eventually, require};

use super::backends::{Backend, Exchange, Receiver};
use super::requests::cpu;
use super::{agent_command, recorded, spinner};

/// Has an agent push a busy process's samples while `during` runs, and checks the sums.
fn run(
    receiver: &mut Receiver,
    (flags, variables): (&str, &[(&str, &str)]),
    during: impl FnOnce(&Agent, &mut Receiver),
) -> Ending {
    let lab = Lab::new();
    let jit = spinner(&lab);
    let url = receiver.url().replace("//", "//me:hunter2@") + "?key=hunter3";
    let mut command = agent_command(&lab, &url, &format!("-v {flags} --pid {}", jit.pid));
    let agent = Agent::start(&lab, command.envs(variables.iter().copied()));
    during(&agent, receiver);
    assert_eq!(agent.get("/healthz").1, "ok\n");
    let ending = agent.terminate();
    assert_eq!(ending.samples, recorded(&lab));
    eventually("the receiver to print what it has taken", || {
        (cpu(&receiver.rows()) == ending.delivered).then_some(())
    });
    let said = &ending.outcome.stderr;
    // The last is the URL's password as a header has it.
    for secret in ["hunter", "bWU6aHVudGVyMg"] {
        assert!(!said.contains(secret), "{said}");
    }
    ending
}

fn await_more(agent: &Agent, series: &str) {
    let before = agent.metric(series);
    eventually(series, || (agent.metric(series) > before).then_some(()));
}

fn id(exchange: &Exchange) -> &str {
    &exchange.rows[0].profile_id
}

#[test]
fn what_may_be_retried_is_sent_again_no_sooner_than_asked() {
    require!(root);
    let failures = ["429:2", "502", "503", "503:date", "504", "close", "hang"];
    let plan = failures.map(|it| format!("{it},200")).join(",");
    let Some(mut receiver) = Receiver::start(&plan) else {
        return;
    };
    let timeout = [("OTEL_EXPORTER_OTLP_TIMEOUT", "4000")];
    let ending = run(&mut receiver, ("", &timeout), |agent, receiver| {
        receiver.await_answer("hang");
        // Sampling goes on meanwhile.
        await_more(agent, "jitsym_samples_total");
        let is_over = || receiver.exchanges().len() > 2 * failures.len();
        eventually("the last retry", || is_over().then_some(()));
        assert_eq!(agent.metric(r#"jitsym_pushes_total{result="failed"}"#), 7.0);
    });
    assert_eq!(ending.dropped, 0);
    for [failed, again] in &receiver.exchanges().as_chunks().0[..failures.len()] {
        assert_eq!(id(failed), id(again));
        let [from, to] = [failed, again].map(|it| it.details["time"].as_f64().unwrap());
        let least = if failed.answer.contains(':') {
            2.0
        } else {
            0.25
        };
        assert!(
            to - from >= least,
            "{} came again in {} s",
            failed.answer,
            to - from
        );
    }
}

#[test]
fn what_is_refused_is_counted_and_no_other_address_is_tried() {
    require!(root);
    let elsewhere = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = elsewhere.local_addr().unwrap().port();
    let plan =
        format!("401,400,413,307:{port},500,200:page,200:reject-all,200:reject-one,200:warn,200");
    let Some(mut receiver) = Receiver::start(&plan) else {
        return;
    };
    let proxy = format!("http://127.0.0.1:{port}");
    let variables = [
        ("ALL_PROXY", &*proxy),
        ("HTTP_PROXY", &proxy),
        ("NO_PROXY", ""),
        ("no_proxy", ""),
    ];
    let ending = run(&mut receiver, ("", &variables), |_, it| {
        it.await_answer("200")
    });

    let exchanges = receiver.exchanges();
    assert!(
        exchanges
            .windows(2)
            .all(|pair| id(&pair[0]) != id(&pair[1]))
    );
    let refused = exchanges.iter().filter(|it| !it.is_taken());
    assert_eq!(cpu(refused.flat_map(|it| &it.rows)), ending.dropped);
    elsewhere.set_nonblocking(true).unwrap();
    assert!(elsewhere.accept().is_err());
    let warnings = ending.outcome.warnings().join("\n");
    for words in [
        "401 Unauthorized (`not for Basic ***",
        "413",
        "out of quota",
    ] {
        assert!(warnings.contains(words), "{warnings}");
    }
}

#[test]
fn a_backend_that_is_restarted_misses_nothing() {
    require!(root);
    let Some(mut receiver) = Receiver::start("200") else {
        return;
    };
    let ending = run(&mut receiver, ("", &[]), |agent, receiver| {
        receiver.await_answer("200");
        receiver.stop();
        // The first of these may be the last answer's.
        (0..2).for_each(|_| await_more(agent, r#"jitsym_pushes_total{result="failed"}"#));
        receiver.listen("200", &[]);
        agent.process.await_stderr("takes profiles again");
    });
    assert_eq!(ending.dropped, 0);
}

#[test]
fn a_full_queue_drops_its_oldest_and_keeps_its_size() {
    require!(root);
    let Some(mut receiver) = Receiver::start("503") else {
        return;
    };
    let ending = run(&mut receiver, ("--max-queue 8K", &[]), |agent, receiver| {
        for _ in 0..5 {
            await_more(
                agent,
                r#"jitsym_dropped_samples_total{reason="queue-full"}"#,
            );
            assert!((1.0..=8192.0).contains(&agent.metric("jitsym_queue_bytes")));
        }
        assert_eq!(agent.metric("jitsym_lost_samples_total"), 0.0);
        assert!(agent.metric("process_resident_memory_bytes") > 1e6);
        assert!(agent.metric("process_cpu_seconds_total") > 0.0);
        assert!(agent.metric("jitsym_named_samples_total") > 0.0);
        receiver.follow("200");
    });
    assert!(ending.delivered > 0 && ending.dropped > 0);
    let oldest = receiver.exchanges()[0].rows[0].times[0];
    assert!(receiver.rows().iter().all(|it| it.times[0] > oldest));
}

#[test]
fn after_413_the_requests_are_smaller() {
    require!(root, "node");
    let Some(receiver) = Receiver::start("413,413,413,413,200") else {
        return;
    };
    let lab = Lab::new();
    // It has many stacks. It has most as it starts, so more than one request is refused.
    let script = "for (let i = 0; i < 1e8; i++) require('util').inspect(process.versions)";
    let mut command = agent_command(&lab, &receiver.url(), "--interval 1 -- node -e");
    let _agent = Agent::start(&lab, command.arg(script));
    let is_split = |pair: &[Exchange]| pair[0].rows[0].times == pair[1].rows[0].times;
    eventually("an interval to be split", || {
        receiver.exchanges().windows(2).any(is_split).then_some(())
    });
    let sizes = receiver
        .exchanges()
        .into_iter()
        .map(|it| it.details["bytes"].as_u64().unwrap());
    let sizes = Vec::from_iter(sizes);
    assert!(sizes[sizes.len() - 1] < sizes[0], "{sizes:?}");
}

/// `answer` is all that the backend ever gives.
fn ends_anyway(answer: &str) {
    let Some(mut receiver) = Receiver::start(answer) else {
        return;
    };
    let no_limit = [("OTEL_EXPORTER_OTLP_TIMEOUT", "0")];
    let ending = run(&mut receiver, ("", &no_limit), |_, it| {
        it.await_answer(answer)
    });
    let expected = format!("{} shutdown", ending.samples);
    assert!(
        ending.outcome.stderr.contains(&expected),
        "{}",
        ending.outcome
    );
}

cases! {
    sigterm_ends_an_agent_whose_backend_hangs: ends_anyway("hang");
    and_one_whose_backend_keeps_failing: ends_anyway("503");
    and_one_that_was_told_to_wait_for_ever: ends_anyway("429:18446744073709551615");
}
