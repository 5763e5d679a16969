//! What is known of each runtime.
