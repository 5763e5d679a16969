//! The pipeline on replayed events.
