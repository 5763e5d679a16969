//! Pure parsers for the files that JIT runtimes write.
