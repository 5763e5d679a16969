//! Makes Rust and C++ names readable.

use std::fmt::{self, Write as _};

/// A short mangled name can stand for gigabytes of text.
const MAX_NAME_BYTES: usize = 16 * 1024;

struct Bounded(String);

impl fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > MAX_NAME_BYTES {
            return Err(fmt::Error);
        }
        self.0.write_str(text)
    }
}

/// A name that is not mangled, or would be too long, stays as it is.
pub(crate) fn demangle(name: &str) -> String {
    let name = &name[..name.floor_char_boundary(MAX_NAME_BYTES)];
    let mut text = Bounded(String::new());
    let is_done = match rustc_demangle::try_demangle(name) {
        Ok(rust) => write!(text, "{rust:#}").is_ok(),
        // Without the prefix, a C function named `f` would be read as the type `float`.
        Err(_) if name.starts_with("_Z") => cpp_demangle::Symbol::new(name).is_ok_and(|it| {
            it.structured_demangle(&mut text, &Default::default())
                .is_ok()
        }),
        Err(_) => false,
    };
    if is_done { text.0 } else { name.into() }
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
    fn a_name_that_doubles_at_each_step_is_left_alone() {
        let steps = ('0'..='9').chain('A'..='Y');
        let doubling: String = steps.map(|it| format!("S_IS{it}_S{it}_E")).collect();
        let name = format!("_Z1f1pIiiE{doubling}");
        assert_eq!(demangle(&name), name);
    }
}
