//! Relaxes a *tempered dot*, such as `((?!</script>).)+`, which runs up to a delimiter.
//!
//! With its look-ahead simply dropped, it would run to the end of the text from each cursor.

use fancy_regex::{Expr, LookAround};
use regex_syntax::hir::{Class, ClassBytes, Hir};

use super::hir::{byte_class, repeat};

/// If `expr` is one step of a tempered dot, the expression for the texts that lack its delimiter.
/// The delimiter must be literal, and its first byte must not recur in it.
pub fn relax(expr: &Expr) -> Option<Hir> {
    let parts = match expr {
        Expr::Group(inner) => return relax(inner),
        Expr::Concat(parts) => parts,
        _ => return None,
    };
    let [Expr::LookAround(delimiter, LookAround::LookAheadNeg), Expr::Any { .. }] = &parts[..]
    else {
        return None;
    };
    let delimiter = literal_classes(delimiter)?;
    let (first, rest) = delimiter.split_first()?;
    if rest.iter().any(|class| without(class, first) != *class) {
        return None;
    }
    let mut others = first.clone();
    others.negate();
    let one = |class: &ClassBytes| Hir::class(Class::Bytes(class.clone()));
    let any_others = repeat(one(&others), 0, None);

    // After each byte of the delimiter, the text ends, departs from it, or goes on with the next.
    let mut unfinished = Hir::fail();
    for class in rest.iter().rev() {
        let departs = Hir::concat(vec![one(&without(&others, class)), any_others.clone()]);
        let goes_on = Hir::concat(vec![one(class), unfinished]);
        unfinished = Hir::alternation(vec![Hir::empty(), departs, goes_on]);
    }
    let attempts = repeat(Hir::concat(vec![one(first), unfinished]), 0, None);
    Some(Hir::concat(vec![any_others, attempts]))
}

/// The bytes that each position of `expr` matches, if it is literal text.
fn literal_classes(expr: &Expr) -> Option<Vec<ClassBytes>> {
    match expr {
        Expr::Literal { val, casei } if val.is_ascii() => {
            Some(val.bytes().map(|byte| byte_class(byte, *casei)).collect())
        }
        Expr::Concat(parts) => {
            Some(parts.iter().map(literal_classes).collect::<Option<Vec<_>>>()?.concat())
        }
        Expr::Group(inner) => literal_classes(inner),
        _ => None,
    }
}

fn without(class: &ClassBytes, excluded: &ClassBytes) -> ClassBytes {
    let mut class = class.clone();
    class.difference(excluded);
    class
}
