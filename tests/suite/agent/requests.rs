//! Reads requests in OTLP's JSON form, and holds each to the protocol's rules and the backends' limits.

use std::collections::BTreeMap;

use serde_json::Value;

pub(super) type Labels = BTreeMap<String, String>;

/// One sample of a request, with all that it refers to.
#[derive(Clone, Debug)]
pub(super) struct Row {
    pub profile_id: String,
    /// When its profile starts and ends, in nanoseconds since 1970.
    pub times: [u64; 2],
    /// Such as `samples:count:cpu:nanoseconds`.
    pub kind: String,
    /// Its resource's and its own.
    pub labels: Labels,
    /// Leaf first.
    pub frames: Vec<Frame>,
    pub value: u64,
}

#[derive(Clone, Debug)]
pub(super) struct Frame {
    pub name: String,
    pub file: String,
    pub line: u64,
    pub binary: String,
    /// Its location's and its mapping's.
    pub labels: Labels,
}

impl Row {
    pub(super) fn is_cpu(&self) -> bool {
        self.kind == "samples:count:cpu:nanoseconds"
    }

    pub(super) fn label(&self, key: &str) -> &str {
        self.labels.get(key).map_or("", |it| it)
    }

    pub(super) fn frame(&self, name: &str) -> Option<&Frame> {
        self.frames.iter().find(|it| it.name == name)
    }
}

/// How many samples of CPU time the rows stand for.
pub(super) fn cpu<'a>(rows: impl IntoIterator<Item = &'a Row>) -> u64 {
    let rows = rows.into_iter().filter(|it| it.is_cpu());
    rows.map(|it| it.value).sum()
}

/// JSON leaves out a zero, and has a large number as a string.
fn number(value: &Value) -> u64 {
    let spelled = || value.as_str().map(|it| it.parse().expect("a number"));
    value.as_u64().or_else(spelled).unwrap_or(0)
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

struct Dictionary<'a>(&'a Value);

impl Dictionary<'_> {
    fn entry(&self, table: &str, position: &Value) -> &Value {
        let entry = self.0[format!("{table}Table")].get(number(position) as usize);
        entry.unwrap_or_else(|| panic!("there is no {table} {position}"))
    }

    fn text(&self, position: &Value) -> String {
        let text = self.entry("string", position).as_str();
        text.expect("a string").into()
    }

    /// A Collector moves keys and values into the dictionary.
    fn pair(&self, pair: &Value) -> (String, String) {
        let (key, value) = (pair["key"].as_str(), &pair["value"]);
        let plain = value["stringValue"].as_str().or(value["intValue"].as_str());
        (
            key.map_or_else(|| self.text(&pair["keyStrindex"]), Into::into),
            plain.map_or_else(|| self.text(&value["stringValueStrindex"]), Into::into),
        )
    }

    fn labels(&self, owner: &Value) -> Labels {
        let positions = list(&owner["attributeIndices"]);
        positions
            .map(|it| self.pair(self.entry("attribute", it)))
            .collect()
    }

    fn frames(&self, sample: &Value) -> Vec<Frame> {
        let stack = self.entry("stack", &sample["stackIndex"]);
        let locations = list(&stack["locationIndices"]).map(|it| self.entry("location", it));
        let frames = locations.flat_map(|location| {
            let mapping = self.entry("mapping", &location["mappingIndex"]);
            list(&location["lines"]).map(move |line| {
                let function = self.entry("function", &line["functionIndex"]);
                let labels = [location, mapping].map(|it| self.labels(it));
                Frame {
                    name: self.text(&function["nameStrindex"]),
                    file: self.text(&function["filenameStrindex"]),
                    line: number(&line["line"]),
                    binary: self.text(&mapping["filenameStrindex"]),
                    labels: labels.into_iter().flatten().collect(),
                }
            })
        });
        frames.collect()
    }
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Object(fields) => fields.values().all(is_empty),
        other => other == "",
    }
}

pub(super) fn rows(request: &Value) -> Vec<Row> {
    let (dictionary, mut rows) = (Dictionary(&request["dictionary"]), Vec::new());
    for table in "mapping location function link string attribute stack".split(' ') {
        let first = dictionary.entry(table, &Value::Null);
        assert!(is_empty(first), "the first {table} is {first}");
    }
    for resource in list(&request["resourceProfiles"]) {
        let pairs = list(&resource["resource"]["attributes"]).map(|it| dictionary.pair(it));
        let shared: Labels = pairs.collect();
        assert!(shared.contains_key("service.name"), "{shared:?}");
        for profile in list(&resource["scopeProfiles"]).flat_map(|it| list(&it["profiles"])) {
            let types = [&profile["sampleType"], &profile["periodType"]];
            let kind = types.map(|it| {
                ["type", "unit"].map(|part| dictionary.text(&it[format!("{part}Strindex")]))
            });
            let start = number(&profile["timeUnixNano"]);
            for sample in list(&profile["samples"]) {
                let [value] = Vec::from_iter(list(&sample["values"]))[..] else {
                    panic!("a sample has one value, unlike {sample}");
                };
                let row = Row {
                    profile_id: profile["profileId"].as_str().expect("an id").into(),
                    times: [start, start + number(&profile["durationNano"])],
                    kind: kind.concat().join(":"),
                    labels: shared
                        .clone()
                        .into_iter()
                        .chain(dictionary.labels(sample))
                        .collect(),
                    frames: dictionary.frames(sample),
                    value: number(value),
                };
                assert!(row.value > 0 && !row.frames.is_empty(), "{row:?}");
                assert!(row.frames.iter().all(|it| !it.name.is_empty()), "{row:?}");
                rows.push(row);
            }
        }
    }
    rows
}
