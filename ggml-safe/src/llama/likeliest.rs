//! Finds the highest logits in one pass, without sorting or copying the rest.

use super::Token;

/// Logits are skipped in blocks of this many, with one vectorised comparison.
const BLOCK: usize = 64;

pub(super) fn likeliest_first(one: &(Token, f32), other: &(Token, f32)) -> std::cmp::Ordering {
    other.1.total_cmp(&one.1).then(one.0.cmp(&other.0))
}

fn ordered((token, logit): (Token, f32)) -> (Token, f32) {
    (token, if logit.is_nan() { f32::INFINITY } else { logit })
}

/// Up to `count` tokens with their logits, the likeliest first and the lower of equal ones first. If `count` covers
/// the whole vocabulary, they are left in the order in which they came.
///
/// They are taken from `among`, or from all. `is_allowed` is asked only about a token that could be among them.
/// NaN counts as infinity, so that the caller sees it without a pass of its own.
pub(crate) fn likeliest(
    logits: &[f32],
    among: Option<&[Token]>,
    count: usize,
    mut is_allowed: impl FnMut(Token) -> bool,
) -> Vec<(Token, f32)> {
    let mut best = Vec::new();
    if let Some(among) = among {
        let candidates = among.iter().map(|&token| (token, logits[token as usize]));
        best.extend(candidates.map(ordered).filter(|&(token, logit)| logit > f32::NEG_INFINITY && is_allowed(token)));
    } else if count > 0 {
        let mut least = f32::NEG_INFINITY;
        for (block, first) in logits.chunks(BLOCK).zip((0..).step_by(BLOCK)) {
            if !block.iter().fold(false, |has_better, &logit| has_better | (logit > least) | logit.is_nan()) {
                continue;
            }
            let candidates = (first..).zip(block.iter().copied()).map(ordered);
            best.extend(candidates.filter(|&(token, logit)| logit > least && is_allowed(token)));
            if best.len() / 2 >= count {
                least = best.select_nth_unstable_by(count - 1, likeliest_first).1.1;
                best.truncate(count);
            }
        }
    }
    if count < logits.len() {
        best.sort_unstable_by(likeliest_first);
        best.truncate(count);
    }
    best
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_equals_sorting_all_that_are_allowed() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let logit = |_| if random.u8(..10) == 0 { f32::NEG_INFINITY } else { f32::from(random.i8(..)) };
            let logits: Vec<_> = (0..1000).map(logit).collect();
            let (count, step) = (random.usize(..60), random.u32(1..40));
            let mut expected: Vec<_> =
                (0..).zip(logits.clone()).filter(|&(token, logit)| token % step == 0 && logit.is_finite()).collect();
            let among: Vec<_> = expected.iter().rev().map(|&(token, _)| token).collect();
            expected.sort_by(|one, other| other.1.total_cmp(&one.1));
            expected.truncate(count);
            assert_eq!(likeliest(&logits, None, count, |token| token % step == 0), expected);
            assert_eq!(likeliest(&logits, Some(&among), count, |_| true), expected);
        }
    }
}
