//! Makes Rust and C++ names readable.

use std::fmt::{self, Write as _};
use std::sync::LazyLock;

use cpp_demangle::{BorrowedSymbol, DemangleOptions, ParseOptions};

/// A short mangled name can stand for gigabytes of text.
const MAX_NAME_BYTES: usize = 16 * 1024;
/// V8's compiler nests templates deeper than the demangler's default allows.
const MAX_DEPTH: u32 = 256;
/// How many lists of template arguments are left out in turn, to get to a part that can be read.
const MAX_CUTS: usize = 32;

static PARSING: LazyLock<ParseOptions> =
    LazyLock::new(|| ParseOptions::default().recursion_limit(MAX_DEPTH));

#[derive(Default)]
struct Bounded(String);

impl fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > MAX_NAME_BYTES {
            return Err(fmt::Error);
        }
        self.0.write_str(text)
    }
}

/// Without the prefix, a C function named `f` would be read as the type `float`.
pub(super) fn is_cpp(name: &str) -> bool {
    name.starts_with("_Z") && rustc_demangle::try_demangle(name).is_err()
}

/// A name that is not mangled stays as it is. Of one that can be read only in part, the rest is `...`.
/// A C++ name can take any time, so only a worker may give it one.
pub(super) fn demangle(name: &str) -> String {
    let name = &name[..name.floor_char_boundary(MAX_NAME_BYTES)];
    let readable = match rustc_demangle::try_demangle(name) {
        Ok(rust) => {
            let mut text = Bounded::default();
            write!(text, "{rust:#}").ok().map(|()| text.0)
        }
        Err(_) if is_cpp(name) => cpp(name),
        Err(_) => None,
    };
    readable.unwrap_or_else(|| name.into())
}

fn print(symbol: &BorrowedSymbol<'_>, options: DemangleOptions) -> Option<String> {
    let mut text = Bounded::default();
    let printed = symbol.structured_demangle(&mut text, &options.recursion_limit(MAX_DEPTH));
    printed.ok().map(|()| text.0)
}

fn whole(name: &str) -> Option<String> {
    print(
        &BorrowedSymbol::new_with_options(name.as_bytes(), &PARSING).ok()?,
        DemangleOptions::new(),
    )
}

/// Compilers gain new manglings faster than the demangler does. They turn up in a signature's
/// constraints and in template arguments, and a profile is readable without either.
fn cpp(name: &str) -> Option<String> {
    let without_signature = || {
        let (symbol, _) = BorrowedSymbol::with_tail_and_options(name.as_bytes(), &PARSING).ok()?;
        Some(print(&symbol, DemangleOptions::new().no_params().no_return_type())? + "(...)")
    };
    // `I` opens template arguments, and `E` closes a nested name.
    let without_arguments = || {
        let lists = name
            .match_indices('I')
            .take(MAX_CUTS)
            .map(|(at, _)| &name[..at]);
        let mut cuts = Vec::from_iter(lists).into_iter().rev();
        let readable =
            cuts.find_map(|start| whole(start).or_else(|| whole(&format!("{start}E"))))?;
        Some(readable + "<...>(...)")
    };
    whole(name)
        .or_else(without_signature)
        .or_else(without_arguments)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_mangled_names_change() {
        assert_eq!(demangle("_ZN4node5StartEiPPc"), "node::Start(int, char**)");
        assert_eq!(demangle("_ZN1a1b17h0123456789abcdefE"), "a::b");
        assert_eq!(demangle("f"), "f");
    }

    #[test]
    fn what_the_demangler_cannot_read_is_left_out() {
        // g++ 12's `std::swap`, and clang 18's constrained template argument.
        let swap = "_ZSt4swapI4CellENSt9enable_ifIXsrSt6__and_IJSt6__not_ISt15__is_tuple_likeIT_EESt21is_move_constructibleIS5_ESt18is_move_assignableIS5_EEE5valueEvE4typeERS5_SF_";
        assert_eq!(demangle(swap), "std::swap<Cell>(...)");
        assert_eq!(demangle("_Z5twiceITkSt8integraliET_S0_"), "twice<...>(...)");
    }

    #[test]
    fn a_name_that_doubles_at_each_step_stays_short() {
        let steps = ('0'..='9').chain('A'..='Y');
        let doubling: String = steps.map(|it| format!("S_IS{it}_S{it}_E")).collect();
        let name = format!("_Z1f1pIiiE{doubling}");
        assert_eq!(demangle(&name), "f(...)");
    }
}
