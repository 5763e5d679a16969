//! Backends behind TLS.

use jitsym_tests::{Agent, Lab, require};

use super::backends::{Backend, Receiver};
use super::{agent_command, spinner};

/// Two authorities, and the first one's certificates for a server and a client.
const CERTIFICATES: &str = r#"
new() { name=$1; shift; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 2 \
    -subj "/CN=$name" -keyout "$name.key" -out "$name.pem" "$@"; }
new ours; new other
for name in server client; do
    new $name -CA ours.pem -CAkey ours.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1
done"#;

/// Pushes to a server that wants a client's certificate. `files` set the exporter's variables.
fn push(files: &[(&str, &str)], is_trusted: bool) {
    require!(root, "openssl");
    let lab = Lab::new();
    lab.shell(CERTIFICATES);
    let own = ["server.pem", "server.key", "ours.pem"].map(|it| lab.path(it));
    let Some(receiver) = Receiver::with_tls("200", &own) else {
        return;
    };
    let jit = spinner(&lab);
    let mut command = agent_command(&lab, &receiver.url(), &format!("--pid {}", jit.pid));
    let client = [
        ("CLIENT_CERTIFICATE", "client.pem"),
        ("CLIENT_KEY", "client.key"),
    ];
    for (name, file) in client.iter().chain(files) {
        match name.starts_with("SSL") {
            true => command.env(name, file),
            false => command.env(format!("OTEL_EXPORTER_OTLP_{name}"), file),
        };
    }
    let agent = Agent::start(&lab, &mut command);
    if is_trusted {
        receiver.await_row("its code", |row| row.frame("gen_00").is_some());
        assert_eq!(agent.terminate().dropped, 0);
    } else {
        let warning = agent
            .process
            .await_stderr("cannot push to https://127.0.0.1");
        assert!(
            warning.contains("OTEL_EXPORTER_OTLP_CERTIFICATE"),
            "{warning}"
        );
        assert_eq!(
            (agent.terminate().delivered, receiver.exchanges().len()),
            (0, 0)
        );
    }
}

#[test]
fn a_key_that_is_not_the_certificates_is_refused_at_the_start() {
    require!(root, "openssl");
    let lab = Lab::new();
    lab.shell(CERTIFICATES);
    let mut command = agent_command(&lab, "https://127.0.0.1:1", "-- true");
    command.env("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", "client.pem");
    command.env("OTEL_EXPORTER_OTLP_CLIENT_KEY", "other.key");
    let outcome = lab.spawn(&mut command).finish();
    outcome.assert_error(&["other.key does not go with client.pem"]);
}

cases! {
    the_given_authority_is_trusted: push(&[("CERTIFICATE", "ours.pem")], true);
    so_are_the_machines: push(&[("SSL_CERT_FILE", "ours.pem")], true);
    a_certificate_from_another_is_refused:
        push(&[("CERTIFICATE", "other.pem"), ("SSL_CERT_FILE", "ours.pem")], false);
    and_one_that_nobody_vouches_for: push(&[], false);
}
