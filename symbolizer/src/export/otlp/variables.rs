//! OpenTelemetry's environment variables. No error repeats a value, which may be a secret.

use std::collections::BTreeMap;

use anyhow::Context as _;
use percent_encoding::percent_decode_str;

/// One that is empty counts as not set.
#[derive(Default)]
pub(crate) struct Variables(BTreeMap<String, String>);

impl FromIterator<(String, String)> for Variables {
    fn from_iter<I: IntoIterator<Item = (String, String)>>(all: I) -> Self {
        let all = all
            .into_iter()
            .map(|(name, it)| (name, it.trim().to_owned()));
        let set = all.filter(|(name, value)| name.starts_with("OTEL_") && !value.is_empty());
        Self(set.collect())
    }
}

impl Variables {
    pub(crate) fn of_environment() -> Self {
        let text = |it: std::ffi::OsString| it.to_string_lossy().into_owned();
        let all = std::env::vars_os();
        all.map(|(name, value)| (text(name), text(value))).collect()
    }

    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(|it| &**it)
    }

    /// The name and the value of an exporter's setting. The one for profiles wins over the one for all signals.
    pub(super) fn exporter(&self, ending: &str) -> Option<(&str, &str)> {
        let find = |signal| {
            self.0
                .get_key_value(&format!("OTEL_EXPORTER_OTLP_{signal}{ending}"))
        };
        let (name, value) = find("PROFILES_").or_else(|| find(""))?;
        Some((name, value))
    }

    /// Reads `key=value,key=value`.
    pub(super) fn pairs(&self, name: &str) -> anyhow::Result<Vec<(String, String)>> {
        let decode = |text: &str| percent_decode_str(text.trim()).decode_utf8_lossy().into();
        let items = self.get(name).unwrap_or_default().split(',');
        let items = items.filter(|item| !item.trim().is_empty()).zip(1..);
        let pairs = items.map(|(item, number)| {
            let pair = item.split_once('=').filter(|it| !it.0.trim().is_empty());
            let (key, value) = pair.with_context(|| {
                format!("item {number} of {name} is not KEY=VALUE; write a comma in a value as %2C")
            })?;
            Ok((decode(key), decode(value)))
        });
        pairs.collect()
    }
}
