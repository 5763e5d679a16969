//! The recording: a profile in a file.
