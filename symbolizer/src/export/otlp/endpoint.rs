//! Where requests go and how, from `--otlp` and the `OTEL_EXPORTER_OTLP_*` variables.

use std::fmt;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use percent_encoding::percent_decode_str;
use ureq::http::{HeaderMap, HeaderName, HeaderValue, Uri};
use ureq::tls::{Certificate, PemItem, PrivateKey, RootCerts, TlsConfig, parse_pem};

use super::variables::Variables;
use crate::host::tls;

const PATH: &str = "/v1development/profiles";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

/// It displays as its scheme, host and port. The rest of a URL may hold a secret.
pub(super) struct Endpoint {
    pub url: Uri,
    pub headers: HeaderMap,
    pub timeout: Option<Duration>,
    pub compresses: bool,
    pub tls: TlsConfig,
}

impl Endpoint {
    pub(super) fn new(base: Option<&str>, variables: &Variables) -> Result<Self> {
        if let Some((name, _)) =
            (variables.exporter("PROTOCOL")).filter(|it| it.1 != "http/protobuf")
        {
            bail!(
                "{name} asks for a protocol that jitsym lacks; set OTEL_EXPORTER_OTLP_PROFILES_PROTOCOL=http/protobuf, and use the backend's HTTP port, often 4318"
            );
        }
        let timeout = match variables.exporter("TIMEOUT") {
            None => Some(DEFAULT_TIMEOUT),
            Some((name, text)) => {
                let wrong = |_| anyhow!("{name} is no number; give milliseconds, such as 10000");
                let milliseconds: u32 = text.parse().map_err(wrong)?;
                (milliseconds > 0).then(|| Duration::from_millis(milliseconds.into()))
            }
        };
        let compresses = match variables.exporter("COMPRESSION") {
            None | Some((_, "gzip")) => true,
            Some((_, "none")) => false,
            Some((name, _)) => bail!("{name} is not known; give gzip or none"),
        };
        Ok(Self {
            url: url(base, variables)?,
            headers: headers(variables)?,
            timeout,
            compresses,
            tls: tls_config(variables)?,
        })
    }

    /// Takes out of a backend's words whatever it may have repeated of the URL and the headers.
    pub(super) fn redact(&self, text: &str) -> String {
        let user = self
            .url
            .authority()
            .and_then(|it| it.as_str().rsplit_once('@'));
        let path = self.url.path().trim_end_matches(PATH);
        let parts = [user.map(|it| it.0), Some(path), self.url.query()];
        let parts = parts.into_iter().flatten();
        let parts = parts.flat_map(|it| it.split([':', '/', '&', '=']));
        let parts = parts.flat_map(|it| [it.into(), percent_decode_str(it).decode_utf8_lossy()]);
        let values = self.headers.values();
        let values = values.map(|it| String::from_utf8_lossy(it.as_bytes()));
        let whole: Vec<_> = parts.chain(values).collect();
        let mut secrets: Vec<_> = whole.iter().flat_map(|it| it.split_whitespace()).collect();
        // A password in the URL is sent in another form.
        let basic = text.split("Basic ").skip(1);
        secrets.extend(basic.filter_map(|it| it.split_whitespace().next()));
        secrets.retain(|it| it.len() >= 4);
        secrets.sort_by_key(|it| std::cmp::Reverse(it.len()));
        let hide = |text: String, secret: &&str| text.replace(secret, "***");
        secrets.iter().fold(text.into(), hide)
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (scheme, host) = (self.url.scheme_str(), self.url.host());
        write!(f, "{}://{}", scheme.unwrap_or(""), host.unwrap_or(""))?;
        self.url.port().map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

/// There is no default: jitsym contacts only an address that it is given.
fn url(base: Option<&str>, variables: &Variables) -> Result<Uri> {
    let given = base.map(|it| ("--otlp", it));
    let (source, text) = given.or(variables.exporter("ENDPOINT")).context(
        "there is no backend to push to: give --otlp URL, or set OTEL_EXPORTER_OTLP_ENDPOINT",
    )?;
    let (path, query) = text.split_at(text.find('?').unwrap_or(text.len()));
    let whole = match source.contains("PROFILES") || path.ends_with(PATH) {
        true => text.into(),
        false => format!("{}{PATH}{query}", path.trim_end_matches('/')),
    };
    let is_usable = |url: &Uri| {
        let address = url
            .authority()
            .and_then(|it| it.as_str().rsplit('@').next());
        let has_good_port = address == url.host() || url.port().is_some();
        // A password with a slash in it would be taken for a host, and shown.
        let is_plain = !text.contains('#') && !url.path().contains('@');
        matches!(url.scheme_str(), Some("http" | "https"))
            && url.host().is_some_and(|it| !it.is_empty())
            && has_good_port
            && is_plain
    };
    whole.parse().ok().filter(is_usable).with_context(|| {
        format!("{source} is no HTTP address; give one such as http://127.0.0.1:4318")
    })
}

fn headers(variables: &Variables) -> Result<HeaderMap> {
    let Some((name, _)) = variables.exporter("HEADERS") else {
        return Ok(HeaderMap::new());
    };
    let pairs = variables.pairs(name)?.into_iter().zip(1..);
    let headers = pairs.map(|((key, value), number)| {
        let (key, value) = (HeaderName::try_from(key), HeaderValue::try_from(value));
        key.ok().zip(value.ok()).with_context(|| {
            format!("item {number} of {name} has a character that no header may have; write it as in Authorization=Bearer%20TOKEN")
        })
    });
    headers.collect()
}

fn tls_config(variables: &Variables) -> Result<TlsConfig> {
    let read = |(name, path): (&str, &str)| {
        let pem = std::fs::read(path);
        // The value may be the key itself.
        pem.map_err(|error| {
            anyhow!("cannot read the file that {name} names ({error}); give the path of a PEM file")
        })
    };
    let certificates = |(name, path)| -> Result<Vec<Certificate<'static>>> {
        let pem = read((name, path))?;
        let found = parse_pem(&pem).filter_map(|item| match item {
            Ok(PemItem::Certificate(certificate)) => Some(certificate),
            _ => None,
        });
        let found: Vec<_> = found.collect();
        ensure!(
            !found.is_empty(),
            "{path} holds no certificate; give {name} a PEM file"
        );
        Ok(found)
    };
    let mut config = tls::config();
    if let Some(file) = variables.exporter("CERTIFICATE") {
        config = config.root_certs(RootCerts::new_with_certs(&certificates(file)?));
    }
    match ["CLIENT_CERTIFICATE", "CLIENT_KEY"].map(|it| variables.exporter(it)) {
        [None, None] => {}
        [Some(chain), Some(key @ (name, path))] => {
            let key = PrivateKey::from_pem(&read(key)?).ok();
            let key = key.with_context(|| {
                format!("{path} holds no private key; give {name} a PEM file with no password")
            })?;
            let pair = tls::client_cert(&certificates(chain)?, key).map_err(|error| {
                anyhow!(
                    "{path} does not go with {} ({error}); give {name} that certificate's key",
                    chain.1
                )
            })?;
            config = config.client_cert(Some(pair));
        }
        _ => bail!(
            "a client's certificate needs its key: set both OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and OTEL_EXPORTER_OTLP_CLIENT_KEY"
        ),
    }
    Ok(config.build())
}
