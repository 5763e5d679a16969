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
    /// Those that give it code, so that there is no script.
    pub inline: &'static str,
    /// How the names of its scripts end. With none, any name will do, as for a main class.
    pub extensions: &'static str,
}

impl CommandLine {
    /// What is no option counts only if it looks like a script: it may be an unknown option's value.
    fn script<'a>(&self, mut arguments: impl Iterator<Item = &'a str>) -> Option<&'a str> {
        let has = |list: &str, word| list.split_whitespace().any(|it| it == word);
        let script = loop {
            match arguments.next()? {
                it if has(self.inline, it) => return None,
                it if has(self.naming, it) => break arguments.next()?,
                it if has(self.valued, it) => _ = arguments.next(),
                it if it.starts_with(['-', '@']) || has(VERBS, it) => {}
                it => {
                    let is_script = match it.rsplit_once('.') {
                        _ if self.extensions.is_empty() || it.contains('/') => true,
                        Some((_, extension)) => has(self.extensions, extension),
                        None => false,
                    };
                    break is_script.then_some(it)?;
                }
            }
        };
        let is_plain = |c: char| c.is_alphanumeric() || "._-+$".contains(c);
        let name = script.trim_end_matches('/').rsplit('/').next();
        name.filter(|it| it.chars().all(is_plain) && !script.contains("://"))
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
