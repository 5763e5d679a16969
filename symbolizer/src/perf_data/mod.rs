//! perf's own recordings, as a source of samples.
