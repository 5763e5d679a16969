//! Disassembly with the share of each instruction.
