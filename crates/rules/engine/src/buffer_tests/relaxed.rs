//! Relaxes a `pcre` to an expression that needs no backtracking, and matches wherever it does.
//!
//! Assertions are dropped, and a back-reference stands for anything that its group could match.

use fancy_regex::{Assertion, Expr};
use regex_syntax::ParserBuilder;
use regex_syntax::hir::{Class, Dot, Hir, HirKind};

use super::hir::{literal, repeat};
use super::tempered;

/// The relaxed form of `expr`, or `None` if it has a construct such as recursion.
pub fn relax(expr: &Expr) -> Option<Hir> {
    let mut groups = Vec::new();
    collect_groups(expr, &mut groups);
    Context { groups: &groups, ignores_case: false }.relax(expr)
}

/// Whether `expr` can match only at the start of a text.
pub fn is_anchored(expr: &Expr) -> bool {
    match expr {
        Expr::Assertion(Assertion::StartText) => true,
        Expr::Concat(parts) => parts.first().is_some_and(is_anchored),
        Expr::Alt(choices) => choices.iter().all(is_anchored),
        Expr::Group(inner) => is_anchored(inner),
        Expr::AtomicGroup(inner) => is_anchored(inner),
        _ => false,
    }
}

/// Drops the optional parts that `hir` starts with. Where a match may start anywhere, they change
/// nothing, and they hide the literal text that a search could skip to.
pub fn without_optional_start(hir: Hir) -> Hir {
    let HirKind::Concat(parts) = hir.kind() else { return hir };
    let is_optional = |part: &&Hir| part.properties().minimum_len() == Some(0);
    Hir::concat(parts.iter().skip_while(is_optional).cloned().collect())
}

fn collect_groups<'a>(expr: &'a Expr, groups: &mut Vec<&'a Expr>) {
    if let Expr::Group(inner) = expr {
        groups.push(inner);
    }
    expr.children_iter().for_each(|child| collect_groups(child, groups));
}

#[derive(Clone, Copy)]
struct Context<'a> {
    /// What each group holds. It is empty within a copy of one, so that copies do not nest.
    groups: &'a [&'a Expr],
    /// Whether this is the copy for a back-reference that ignores case.
    ignores_case: bool,
}

impl Context<'_> {
    fn relax(self, expr: &Expr) -> Option<Hir> {
        let all = |parts: &[Expr]| parts.iter().map(|part| self.relax(part)).collect::<Option<_>>();
        // A copy in another case may have the delimiter that the original lacks.
        if let Expr::Repeat { child, hi: usize::MAX, .. } = expr
            && !self.ignores_case
            && let Some(hir) = tempered::relax(child)
        {
            return Some(hir);
        }
        Some(match expr {
            Expr::Empty | Expr::Assertion(_) | Expr::LookAround(..) => Hir::empty(),
            Expr::Any { newline: true, .. } => Hir::dot(Dot::AnyByte),
            Expr::Any { newline: false, .. } => Hir::dot(Dot::AnyByteExceptLF),
            Expr::Literal { val, casei } if val.is_ascii() => {
                literal(val.as_bytes(), *casei || self.ignores_case)
            }
            Expr::LiteralBytes { bytes } => literal(bytes, self.ignores_case),
            Expr::Delegate { inner, casei } => self.class(inner, *casei)?,
            Expr::Concat(parts) => Hir::concat(all(parts)?),
            Expr::Alt(choices) => Hir::alternation(all(choices)?),
            Expr::Group(inner) => self.relax(inner)?,
            Expr::AtomicGroup(inner) => self.relax(inner)?,
            Expr::Repeat { child, lo, hi, .. } if lo <= hi => {
                repeat(self.relax(child)?, u32::try_from(*lo).ok()?, u32::try_from(*hi).ok())
            }
            Expr::Backref { group, casei } => match self.groups.get(group.checked_sub(1)?) {
                Some(inner) => Context { groups: &[], ignores_case: *casei }.relax(inner)?,
                None => repeat(Hir::dot(Dot::AnyByte), 0, None),
            },
            _ => return None,
        })
    }

    fn class(self, source: &str, ignores_case: bool) -> Option<Hir> {
        let mut parser = ParserBuilder::new();
        parser.unicode(false).utf8(false).case_insensitive(ignores_case);
        match parser.build().parse(source).ok()?.into_kind() {
            HirKind::Class(Class::Bytes(mut class)) => {
                if self.ignores_case {
                    class.case_fold_simple();
                }
                Some(Hir::class(Class::Bytes(class)))
            }
            HirKind::Literal(bytes) => Some(literal(&bytes.0, self.ignores_case)),
            _ => None,
        }
    }
}
