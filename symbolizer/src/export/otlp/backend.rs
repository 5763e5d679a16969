//! Sends a request, and says what the answer means by OTLP's rules.

use std::fmt;
use std::io::Read as _;
use std::time::Duration;

use flate2::Compression;
use flate2::read::GzEncoder;
use prost::Message as _;
use ureq::http::{HeaderValue, Response, StatusCode, header};
use ureq::{Agent, Body};

use super::endpoint::Endpoint;
use super::{Request, Variables, proto};

const PROTOBUF: &str = "application/x-protobuf";
const MAX_ANSWER_BYTES: u64 = 64 << 10;
/// Of a backend's own words.
const MAX_QUOTED_BYTES: usize = 200;

/// Each text is a cause and, where one is known, a remedy.
#[derive(Debug, PartialEq)]
pub(crate) enum Answer {
    /// It may come with a warning.
    Taken(Option<String>),
    /// The backend has kept some of the profiles, and does not say which.
    PartlyTaken(String),
    /// The same request would be refused again.
    Refused(String),
    TooLarge(String),
    /// The request is to be sent again, and no sooner than the backend has asked.
    Unavailable(String, Option<Duration>),
}

pub(crate) struct Backend {
    endpoint: Endpoint,
    agent: Agent,
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.endpoint.fmt(f)
    }
}

impl Backend {
    /// For a command that a person waits for: it tries a few times, and never pauses for long.
    pub(crate) fn send_with_retries(&self, request: &Request) -> Answer {
        const MAX_FAILURES: u32 = 4;
        const LONGEST_PAUSE: Duration = Duration::from_secs(60);
        let mut backoff = Backoff::default();
        loop {
            match self.send(request) {
                Answer::Unavailable(_, asked)
                    if backoff.failures + 1 < MAX_FAILURES && asked <= Some(LONGEST_PAUSE) =>
                {
                    std::thread::sleep(backoff.pause().max(asked.unwrap_or_default()));
                }
                answer => return answer,
            }
        }
    }

    /// `base` is the value of `--otlp`. Nothing is contacted yet.
    pub(crate) fn new(base: Option<&str>, variables: &Variables) -> anyhow::Result<Self> {
        let mut endpoint = Endpoint::new(base, variables)?;
        let headers = &mut endpoint.headers;
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(PROTOBUF));
        if endpoint.compresses {
            headers.insert(header::CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        }
        // A proxy or a redirect would lead to an address that was not given.
        let config = Agent::config_builder()
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false)
            .tls_config(endpoint.tls.clone())
            .user_agent(concat!("jitsym/", env!("CARGO_PKG_VERSION")))
            .timeout_global(endpoint.timeout);
        let agent = config.build().into();
        Ok(Self { endpoint, agent })
    }

    /// Readies a request for [`Self::send`].
    pub(crate) fn pack(&self, mut request: Request) -> Request {
        if self.endpoint.compresses {
            let mut packed = Vec::new();
            let mut encoder = GzEncoder::new(&*request.body, Compression::default());
            encoder.read_to_end(&mut packed).expect("it reads memory");
            request.body = packed;
        }
        request.body.shrink_to_fit();
        request
    }

    pub(crate) fn send(&self, request: &Request) -> Answer {
        let mut post = self.agent.post(&self.endpoint.url);
        if let Some(headers) = post.headers_mut() {
            headers.clone_from(&self.endpoint.headers);
        }
        match post.send(&request.body) {
            Ok(response) => self.judge(response, request),
            Err(error) => Answer::Unavailable(self.explain(&error), None),
        }
    }

    fn explain(&self, error: &ureq::Error) -> String {
        let cause = match error {
            ureq::Error::Io(error) => error.to_string(),
            other => other.to_string(),
        };
        let remedy = match error {
            ureq::Error::Timeout(_) => "raise OTEL_EXPORTER_OTLP_TIMEOUT if it is only slow",
            _ if cause.to_lowercase().contains("certificate") => {
                "check OTEL_EXPORTER_OTLP_CERTIFICATE, and the client's certificate if it wants one"
            }
            _ => "check that it is running, and that this is its address for OTLP over HTTP",
        };
        format!("{cause}; {remedy}")
    }

    fn judge(&self, mut response: Response<Body>, request: &Request) -> Answer {
        let mut body = Vec::new();
        // The status has decided already, so a body that breaks off is no reason to send again.
        let reader = response.body_mut().as_reader();
        let _ = reader.take(MAX_ANSWER_BYTES).read_to_end(&mut body);
        let status = response.status();
        let kind = response.body().mime_type();
        if status.is_success() && kind == Some("text/html") && !body.is_empty() {
            return Answer::Refused("it answered with a web page; check the address".into());
        }
        if status.is_success() {
            return self.judge_success(&body, request);
        }
        let words = match kind {
            Some(PROTOBUF) => proto::Status::decode(&*body).unwrap_or_default().message,
            Some("text/html") => String::new(),
            _ => String::from_utf8_lossy(&body).into_owned(),
        };
        let cause = format!("it answered {status}{}", self.quote(&words));
        let remedy = match status.as_u16() {
            429 | 502..=504 => {
                let after = response.headers().get(header::RETRY_AFTER);
                return Answer::Unavailable(cause, after.and_then(retry_after));
            }
            300..=399 => "jitsym follows no redirect, so give the final address",
            400 => "it must speak OTLP 1.10, as Collector 0.148 and Pyroscope 1.20 do",
            401 | 403 => "check OTEL_EXPORTER_OTLP_HEADERS",
            404 => "check the address, and that it has a pipeline for profiles",
            413 => "raise its limit on a request's size",
            _ => "its own log may tell why",
        };
        match status {
            StatusCode::PAYLOAD_TOO_LARGE => Answer::TooLarge(format!("{cause}; {remedy}")),
            _ => Answer::Refused(format!("{cause}; {remedy}")),
        }
    }

    fn judge_success(&self, body: &[u8], request: &Request) -> Answer {
        let Ok(proto::Response { partial_success }) = proto::Response::decode(body) else {
            return Answer::Taken(Some("its answer is not OTLP; check the address".into()));
        };
        let (words, sent) = (self.quote(&partial_success.error_message), request.profiles);
        let rejected = u64::try_from(partial_success.rejected_profiles).unwrap_or(0);
        let cause = format!("it rejected {rejected} of {sent} profiles{words}");
        match rejected {
            0 => Answer::Taken((!words.is_empty()).then(|| format!("it has a warning{words}"))),
            _ if rejected < sent => Answer::PartlyTaken(cause),
            _ => Answer::Refused(cause),
        }
    }

    fn quote(&self, words: &str) -> String {
        let words = self.endpoint.redact(words.trim());
        match &words[..words.floor_char_boundary(MAX_QUOTED_BYTES)] {
            "" => String::new(),
            words => format!(" (`{words}`)"),
        }
    }
}

/// The header has seconds, or a date.
fn retry_after(value: &HeaderValue) -> Option<Duration> {
    let text = value.to_str().ok()?;
    text.parse().map(Duration::from_secs).ok().or_else(|| {
        let date = jiff::fmt::rfc2822::parse(text).ok()?.timestamp();
        date.duration_since(jiff::Timestamp::now()).try_into().ok()
    })
}

/// The pauses between attempts. They double, and are spread so that a fleet does not come back at once.
#[derive(Default)]
pub(crate) struct Backoff {
    pub failures: u32,
}

impl Backoff {
    const FIRST: Duration = Duration::from_millis(500);
    const LONGEST: Duration = Duration::from_secs(30);

    /// Counts a failure.
    pub(crate) fn pause(&mut self) -> Duration {
        let pause = (Self::FIRST * (1 << self.failures.min(8))).min(Self::LONGEST);
        self.failures = self.failures.saturating_add(1);
        pause.mul_f64(0.5 + fastrand::f64() / 2.0)
    }
}
