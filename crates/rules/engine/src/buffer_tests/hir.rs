//! Builds the parts of a regular expression on bytes.

use regex_syntax::hir::{Class, ClassBytes, ClassBytesRange, Hir, Repetition};

/// The expression for these bytes.
pub fn literal(bytes: &[u8], ignores_case: bool) -> Hir {
    let one = |&byte: &u8| Hir::class(Class::Bytes(byte_class(byte, ignores_case)));
    Hir::concat(bytes.iter().map(one).collect())
}

/// The class of one byte.
pub fn byte_class(byte: u8, ignores_case: bool) -> ClassBytes {
    let mut class = ClassBytes::new([ClassBytesRange::new(byte, byte)]);
    if ignores_case {
        class.case_fold_simple();
    }
    class
}

pub fn repeat(hir: Hir, min: u32, max: Option<u32>) -> Hir {
    Hir::repetition(Repetition { min, max, greedy: true, sub: hir.into() })
}
