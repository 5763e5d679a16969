//! Checks a stack against a program in which the line of each call names its callee. The VM's tests use it too.

/// A function in a stack, with its file and its line.
pub(crate) type Call<'a> = (&'a str, Option<(&'a str, u32)>);

pub(crate) struct Source {
    file: &'static str,
    lines: Vec<&'static str>,
    /// The function that each line belongs to.
    owners: Vec<Option<&'static str>>,
}

fn indent(line: &str) -> usize {
    line.len() - line.trim_start().len()
}

impl Source {
    /// `defines` gives the function that begins on a line. It ends at the next line that is indented no further.
    pub(crate) fn new(
        file: &'static str,
        text: &'static str,
        defines: fn(&'static str) -> Option<&'static str>,
    ) -> Self {
        let (lines, mut open): (Vec<_>, Vec<(usize, &str)>) = (text.lines().collect(), Vec::new());
        let owner = |line: &&'static str| {
            open.extend(defines(line).map(|name| (indent(line), name)));
            let innermost = open.last().copied();
            open.pop_if(|(depth, _)| *depth == indent(line) && line.trim_start().starts_with('}'));
            innermost.map(|(_, name)| name)
        };
        let owners = lines.iter().map(owner).collect();
        Self {
            file,
            lines,
            owners,
        }
    }

    fn words(&self, index: usize) -> impl Iterator<Item = &str> {
        self.lines[index].split(|c: char| !c.is_alphanumeric())
    }

    /// Whether `caller` leads to `callee` by any of its lines, and through any other functions.
    fn leads_to(&self, caller: &str, callee: &str) -> bool {
        let body = (0..self.lines.len()).filter(|&index| self.owners[index] == Some(caller));
        body.flat_map(|index| self.words(index)).any(|word| {
            word == callee
                || word != caller
                    && self.owners.contains(&Some(word))
                    && self.leads_to(word, callee)
        })
    }

    /// `calls` are those of the program's own functions, leaf first.
    pub(crate) fn check(&self, calls: &[Call<'_>]) -> Result<(), String> {
        for &(name, source) in calls {
            let Some((file, line)) = source else { continue };
            // A function is made on its first line, by the one around it.
            let mut owners = self
                .owners
                .iter()
                .skip(line as usize - 1)
                .take(1)
                .chain(self.around(line));
            if file != self.file || !owners.any(|it| *it == Some(name)) {
                return Err(format!("{file}:{line} is not in {name}"));
            }
        }
        for [(callee, _), (caller, source)] in calls.array_windows() {
            let is_called = match source {
                Some((_, line)) => self.words(*line as usize - 1).any(|word| word == *callee),
                // Inlined calls may lie between the two.
                None => self.leads_to(caller, callee),
            };
            if !is_called {
                return Err(format!("{caller} does not call {callee}"));
            }
        }
        Ok(())
    }

    /// The owner of the line before, if a function begins within that on `line`.
    fn around(&self, line: u32) -> Option<&Option<&'static str>> {
        let index = (line as usize).checked_sub(2)?;
        let is_inside = indent(self.lines.get(index + 1)?) > indent(self.lines[index]);
        is_inside.then(|| &self.owners[index])
    }
}
