//! Finds what a process calls itself, and the script or the jar that it runs. Nothing else of its arguments
//! and its environment is kept, since they may hold secrets.

use super::RUNTIMES;
use crate::host::{ProcessHandle, proc};
use crate::profile::Service;

const VARIABLE: &str = "OTEL_SERVICE_NAME=";
/// Some runtimes have such a subcommand before the script.
const VERBS: &str = "run exec serve";
const MAX_NAME_BYTES: usize = 255;

/// How a runtime is told what to run. Each list has spaces between its items.
#[derive(Debug)]
pub(super) struct CommandLine {
    /// The options whose next argument is what it runs.
    pub naming: &'static str,
    /// Those whose next argument is some other value.
    pub valued: &'static str,
    /// Common ones that have no value. A `*` at the end stands for anything.
    pub plain: &'static str,
    /// Those that give it code, so that there is no script.
    pub inline: &'static str,
    /// How the names of its scripts end. `class` stands for a main class.
    pub extensions: &'static str,
}

fn has(list: &str, word: &str) -> bool {
    let is_it = |it: &str| {
        it.strip_suffix('*')
            .map_or(it == word, |it| word.starts_with(it))
    };
    list.split_whitespace().any(is_it)
}

impl CommandLine {
    /// After an unknown option or a file of options, a word may be a value or the program's own argument,
    /// and so a secret. It then counts only if it has a script's extension.
    fn script<'a>(&self, mut arguments: impl Iterator<Item = &'a str>) -> Option<&'a str> {
        let mut is_sure = true;
        let (script, is_named) = loop {
            let word = arguments.next()?;
            let (key, value) = word.split_once('=').unzip();
            match key.filter(|_| word.starts_with("--")).unwrap_or(word) {
                it if has(self.inline, it) => return None,
                it if has(self.naming, it) => break (value.or_else(|| arguments.next())?, true),
                it if has(self.valued, it) => _ = value.or_else(|| arguments.next()),
                it if has(self.plain, it) || has(VERBS, it) => {}
                it if it.starts_with("--") && value.is_some() => {}
                it if it.starts_with(['-', '@']) => is_sure = false,
                _ => break (word, false),
            }
        };
        let name = script.trim_end_matches('/').rsplit('/').next()?;
        let has_extension = name
            .rsplit_once('.')
            .is_some_and(|it| has(self.extensions, it.1));
        let needs_none = is_named || script.contains('/') || has(self.extensions, "class");
        let is_plain = name
            .chars()
            .all(|c| c.is_alphanumeric() || "._-+$".contains(c));
        ((has_extension || (is_sure && needs_none)) && is_plain && !script.contains("://"))
            .then_some(name)
    }
}

fn script_of<'a>(program: &str, arguments: &'a str) -> Option<&'a str> {
    let runtime = RUNTIMES.iter().find(|it| (it.is_program)(program))?;
    let arguments = arguments.split('\0').skip(1);
    runtime.command_line.as_ref()?.script(arguments)
}

/// `None` if the process has gone. Its environment is part of its memory.
pub(crate) fn read_service(process: &ProcessHandle, read_memory: bool) -> Option<Service> {
    let text = |name| Some(String::from_utf8_lossy(&process.read(name).ok()?).into_owned());
    let name = |it: &str| (1..=MAX_NAME_BYTES).contains(&it.len()).then(|| it.into());
    let program = process.link("exe")?;
    let program = String::from_utf8_lossy(proc::file_name(&program));
    let environment = read_memory.then(|| text("environ")).flatten();
    let mut variables = environment.iter().flat_map(|it| it.split('\0'));
    Some(Service {
        declared: variables
            .find_map(|it| it.strip_prefix(VARIABLE))
            .and_then(name),
        script: script_of(&program, &text("cmdline")?).and_then(name),
    })
}

#[cfg(test)]
#[test]
fn a_script_is_told_from_options_and_their_values() {
    for (line, script) in [
        (
            "node --max-old-space-size=64 /srv/api.js --token x",
            "api.js",
        ),
        ("node -r ./trace.js dist/main.mjs", "main.mjs"),
        ("node /usr/bin/npm start", "npm"),
        ("node --unknown hunter2 api.js", ""),
        ("node -e run('a.js') b.js", ""),
        ("node", ""),
        ("python3.12 -u -X dev manage.py runserver", "manage.py"),
        ("python3 -m http.server 80", "http.server"),
        ("python3 /venv/bin/gunicorn app:main", "gunicorn"),
        ("python3 -c print(1/2)", ""),
        ("python3 - a/b=c", ""),
        ("java -Xmx1g -cp a.jar:b.jar -Dkey=x org.Shop x", "org.Shop"),
        ("java @options -jar /opt/shop-1.2.jar", "shop-1.2.jar"),
        (
            "java --add-opens a/b=c -p mods -m shop/org.Main",
            "org.Main",
        ),
        ("dotnet exec --depsfile a.json /app/Shop.dll", "Shop.dll"),
        ("julia -t 4 --project=. solve.jl", "solve.jl"),
        ("ruby -I lib /usr/bin/puma", "puma"),
        ("php -d a=b worker.php", "worker.php"),
        ("deno run https://u:secret@host/a.ts", ""),
        ("python3 -u -m shop", "shop"),
        ("python3 -mshop --key aB/hunter2", ""),
        ("python3 -Bc x=100/7", ""),
        ("node --unknown ./conf/x.json a.js", ""),
        ("node --unknown a.js", "a.js"),
        ("node --eval=1 a/hunter2", ""),
        ("java @options --password hunter2", ""),
        ("java @options -m hunter2", ""),
        ("java --module=app/Main --password hunter2", "Main"),
        ("java -ea -javaagent:a.jar=x -XX:+UseZGC Shop", "Shop"),
        ("curl a.js", ""),
    ] {
        let (program, arguments) = (line.split(' ').next().unwrap(), line.replace(' ', "\0"));
        assert_eq!(
            script_of(program, &arguments).unwrap_or(""),
            script,
            "{line}"
        );
    }
}
