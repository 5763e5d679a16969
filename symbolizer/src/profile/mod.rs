//! Samples with their final names, and the sums that every view is drawn from.
