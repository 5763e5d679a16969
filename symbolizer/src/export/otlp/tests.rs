use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use prost::Message as _;

use super::endpoint::Endpoint;
use super::{Labelling, Limits, Variables, proto, requests};
use crate::profile::testing::{jit, named, profile_of, sample, weighed, with_labels};
use crate::profile::{CodeKind, Event, Filter, Process, Profile, Record, Wait};
use crate::units::ProcessId;

/// From `NAME=VALUE` between spaces, where `_` at the start stands for the exporter's prefix.
fn variables(list: &str) -> Variables {
    let pairs = list.split(' ').filter_map(|it| it.split_once('='));
    let whole = |name: &str| match name.starts_with('_') {
        true => format!("OTEL_EXPORTER_OTLP{name}"),
        false => name.into(),
    };
    pairs.map(|(name, it)| (whole(name), it.into())).collect()
}

fn decoded(profile: &Profile, given: &str, limits: Limits) -> Vec<proto::Request> {
    let selection = profile.select(&Filter::everything());
    let labelling = Labelling::new(&variables(given), false).unwrap();
    let all = requests(&selection, &labelling, limits);
    all.map(|it| proto::Request::decode(&*it.body).unwrap())
        .collect()
}

/// Each sample as its stack's names, leaf first, and its value.
fn stacks(request: &proto::Request) -> Vec<(Vec<&str>, i64)> {
    let tables = &request.dictionary;
    let name = |line: &proto::Line| {
        &*tables.strings[tables.functions[line.function as usize].name as usize]
    };
    let resources = request.resource_profiles.iter();
    let profiles = resources.flat_map(|it| &it.scope_profiles.profiles);
    let samples = profiles.flat_map(|it| &it.samples).map(|sample| {
        let locations = tables.stacks[sample.stack as usize].locations.iter();
        let lines = locations.flat_map(|&at| &tables.locations[at as usize].lines);
        (lines.map(name).collect(), sample.values[0])
    });
    samples.collect()
}

fn resources(profile: &Profile, given: &str) -> Vec<BTreeMap<String, String>> {
    let request = decoded(profile, given, Limits::NONE).remove(0);
    let lists = request.resource_profiles.into_iter();
    let pair = |it: proto::KeyValue| (it.key, it.value.text.unwrap());
    lists
        .map(|it| it.resource.attributes.into_iter().map(pair).collect())
        .collect()
}

#[test]
fn tiers_are_one_function_and_what_is_missing_says_why() {
    let requests = decoded(&profile_of(with_labels()), "", Limits::NONE);
    let stacks = stacks(&requests[0]).into_iter();
    let stacks = stacks.map(|(names, value)| format!("{} {value}", names.join(" < ")));
    let callers = "run < main < [unknown: no-symbol libc.so.6]";
    assert_eq!(
        Vec::from_iter(stacks),
        [
            // The baseline code has no line.
            format!("hot < {callers} 1"),
            format!("hot < {callers} 2"),
            format!("do_syscall_64 < hot < {callers} 1"),
            format!("late;\\u{{1b}}[2J漢 < {callers} 1"),
            "[unknown: no-jit-file] < [cut: unrecorded] 1".into(),
        ]
    );
}

#[test]
fn the_service_is_the_most_particular_name_that_there_is() {
    let mut profile = profile_of(with_labels());
    let services = |profile: &Profile| {
        let given = "OTEL_RESOURCE_ATTRIBUTES=service.name=listed";
        ["", given, &format!("{given} OTEL_SERVICE_NAME=agents")]
            .map(|given| resources(profile, given)[0]["service.name"].clone())
    };
    let mut forget = |change: fn(&mut Process)| {
        change(profile.process_mut(ProcessId(42)).unwrap());
        services(&profile)
    };
    assert_eq!(forget(|_| {}), ["checkout"; 3]);
    assert_eq!(
        forget(|it| it.service.declared = None),
        ["shop", "listed", "agents"]
    );
    assert_eq!(forget(|it| it.deployment.unit = None)[0], "app.js");
    assert_eq!(forget(|it| it.service.script = None)[0], "node");

    let work = [Arc::new(named(CodeKind::Kernel, "kthread", 1))];
    let kernel = profile_of([sample(2, 1, &work), sample(3, 1, &work)]);
    let one = BTreeMap::from([("service.name".into(), "kernel".into())]);
    assert_eq!(resources(&kernel, ""), [one]);
}

#[test]
fn the_users_attributes_replace_the_hosts_but_not_a_processs() {
    let given = "OTEL_RESOURCE_ATTRIBUTES=host.name=a%2Cb,container.id=own,team=x=y,";
    let resource = resources(&profile_of(with_labels()), given).remove(0);
    let pairs = resource.iter().map(|(key, it)| format!("{key}={it:.14}"));
    assert_eq!(
        Vec::from_iter(pairs).join(" "),
        "container.id=0123456789abcd host.name=a,b k8s.pod.uid=5b2e9c1a-7d3f- \
         process.runtime.name=nodejs service.name=checkout systemd.unit.name=shop@2.service team=x=y"
    );
}

#[test]
fn a_large_profile_is_split_within_the_limits_and_nothing_is_lost() {
    let roots = Vec::from_iter((0..200).map(|at| jit(&format!("r{at}"), at)));
    let leaves =
        |name: &str| Vec::from_iter((0..200).map(|at| jit(&format!("{name}{at}"), 999 + at)));
    let many = leaves("f").into_iter().flat_map(|leaf| {
        let stacks = roots.iter().map(move |root| [leaf.clone(), root.clone()]);
        stacks.map(|stack| sample(1, 1, &stack))
    });
    let wordy = (0..2500).map(|at| sample(1, 1, &[jit(&format!("{at}{}", "é".repeat(3000)), at)]));
    for (records, total) in [(Vec::from_iter(many), 40_000), (wordy.collect(), 2500)] {
        let requests = decoded(&profile_of(records), "", Limits::BACKEND);
        let values = requests.iter().flat_map(stacks).map(|(_, value)| value);
        assert_eq!((requests.len(), values.sum::<i64>()), (3, total));
        for request in &requests {
            assert!(stacks(request).len() <= 16_000 && request.encoded_len() < 1_100_000);
        }
    }
}

#[test]
fn a_stack_that_is_too_deep_keeps_its_leaf() {
    let frames = Vec::from_iter((0..1500).map(|at| jit(&format!("f{at}"), at)));
    let requests = decoded(&profile_of([sample(1, 1, &frames)]), "", Limits::BACKEND);
    let (names, _) = &stacks(&requests[0])[0];
    assert_eq!(
        (names.len(), names[0], names[999]),
        (1000, "f0", "[cut: too-deep]")
    );
}

#[test]
fn each_rate_and_the_waits_have_a_profile_of_their_own() {
    let of = |event, weight| weighed(sample(1, 1, &[jit("f", 1)]), event, weight);
    let sleep = Event::Wait(Wait::Sleeping);
    let records: [Record; _] = [
        (Event::Cpu, 10),
        (Event::Cpu, 20),
        (Event::Cpu, 20),
        (sleep, 7),
        (sleep, 8),
    ]
    .map(|(event, weight)| of(event, weight));
    let request = decoded(&profile_of(records), "", Limits::NONE).remove(0);
    let profiles = request.resource_profiles[0].scope_profiles.profiles.iter();
    let kinds = profiles.map(|it| {
        let kind = &*request.dictionary.strings[it.sample_type.kind as usize];
        (kind, it.period, it.samples[0].values[0])
    });
    assert_eq!(
        Vec::from_iter(kinds),
        [("samples", 10, 1), ("samples", 20, 2), ("off_cpu", 0, 15)]
    );
}

#[test]
fn the_flag_wins_over_the_variables_and_the_signals_own_over_the_common_one() {
    let both =
        "_ENDPOINT=http://all _PROFILES_ENDPOINT=http://own/x _TIMEOUT=1 _PROFILES_TIMEOUT=2";
    for (flag, given, url) in [
        (
            Some("https://a:1/base/"),
            both,
            "https://a:1/base/v1development/profiles",
        ),
        (
            Some("http://[::1]:2?k=v"),
            "",
            "http://[::1]:2/v1development/profiles?k=v",
        ),
        (
            Some("http://a/v1development/profiles"),
            "",
            "http://a/v1development/profiles",
        ),
        (None, both, "http://own/x"),
        (
            None,
            "_ENDPOINT=http://all _PROFILES_ENDPOINT=",
            "http://all/v1development/profiles",
        ),
    ] {
        let endpoint = Endpoint::new(flag, &variables(given)).unwrap();
        let timeout = Duration::from_millis(if given == both { 2 } else { 10_000 });
        assert_eq!(
            (&*endpoint.url.to_string(), endpoint.timeout),
            (url, Some(timeout))
        );
    }
}

#[test]
fn a_bad_setting_is_named_and_never_repeated() {
    for (given, named) in [
        ("_ENDPOINT=", "--otlp URL"),
        ("_ENDPOINT=hunter2:4318", "OTEL_EXPORTER_OTLP_ENDPOINT"),
        ("_ENDPOINT=grpc://me:hunter2@a", "http://"),
        ("_ENDPOINT=http://me:hunter2/x@a", "http://"),
        ("_ENDPOINT=http://hunter2:99999", "http://"),
        (
            "_HEADERS=a=b,hunter2",
            "item 2 of OTEL_EXPORTER_OTLP_HEADERS",
        ),
        ("_HEADERS=a=hunter2%0A", "item 1"),
        (
            "_PROFILES_TIMEOUT=10s",
            "OTEL_EXPORTER_OTLP_PROFILES_TIMEOUT",
        ),
        ("_PROTOCOL=grpc", "http/protobuf"),
        ("_COMPRESSION=zip", "gzip"),
        ("_CERTIFICATE=hunter2", "No such file"),
        ("_CERTIFICATE=/dev/null", "no certificate"),
        ("_CLIENT_KEY=/dev/null", "CLIENT_CERTIFICATE"),
        (
            "_CLIENT_KEY=/dev/null _CLIENT_CERTIFICATE=/dev/null",
            "no private key",
        ),
    ] {
        let url = if given.starts_with("_ENDPOINT") {
            ""
        } else {
            "_ENDPOINT=http://a"
        };
        let error = Endpoint::new(None, &variables(&format!("{url} {given}"))).err();
        let error = format!("{:#}", error.unwrap());
        assert!(
            error.contains(named) && !error.contains("hunter2"),
            "{error}"
        );
    }
}

#[test]
fn what_a_backend_repeats_of_a_secret_is_hidden() {
    let url = Some("https://me:p%40ssword@host:8/tenant9?key=q1w2e3");
    let endpoint = Endpoint::new(url, &variables("_HEADERS=Token=Bearer%20abcdef")).unwrap();
    assert_eq!(endpoint.to_string(), "https://host:8");
    assert_eq!(
        endpoint.redact("bad abcdef, p@ssword, /tenant9?key=q1w2e3 or Basic bWU6cA== here"),
        "bad ***, ***, /***?key=*** or Basic *** here"
    );
}
