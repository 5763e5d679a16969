//! The live views.
