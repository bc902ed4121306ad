//! The grammar of the numbers in a range.

use serde_json::{Map, Value};

/// Up to this many decimals are offered, or as many more as the range needs to hold a number.
const DECIMALS: u32 = 6;
/// Fractions of more digits would be rounded when they are read.
const MOST_DIGITS: u32 = 15;
/// Enough for any integer of 64 bits.
const MOST_INTEGER_DIGITS: u32 = 20;
const MOST_MULTIPLES: i128 = 1000;

/// `None` if the keywords set no range.
pub(super) fn gbnf(keywords: &Map<String, Value>, is_integer: bool) -> Result<Option<String>, String> {
    let bounds = ["minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum"]
        .map(|key| keywords.get(key).and_then(Value::as_f64));
    if bounds == [None; 4] {
        return Ok(None);
    }
    let [minimum, above, maximum, below] = bounds;
    let is_too_low =
        |number: f64| minimum.is_some_and(|least| number < least) || above.is_some_and(|bound| number <= bound);
    let is_too_high =
        |number: f64| maximum.is_some_and(|most| number > most) || below.is_some_and(|bound| number >= bound);

    let mut alternatives = Vec::new();
    for decimals in 0..if is_integer { 1 } else { MOST_DIGITS } {
        if decimals > DECIMALS && !alternatives.is_empty() {
            break;
        }
        // The numbers are counted in units of their last decimal.
        let limit = 10_i128.pow(if decimals == 0 { MOST_INTEGER_DIGITS } else { MOST_DIGITS });
        let value = |units: i128| units as f64 / 10_f64.powi(decimals as i32);
        let (low, high) = (
            first_above(limit, |units| is_too_low(value(units))),
            first_above(limit, |units| !is_too_high(value(units))) - 1,
        );
        if let Some(step) =
            keywords.get("multipleOf").and_then(Value::as_i64).map(i128::from).filter(|&step| step > 0 && decimals == 0)
        {
            let (first, last) = ((low - 1).div_euclid(step) + 1, high.div_euclid(step));
            if last - first < MOST_MULTIPLES {
                alternatives = (first..=last).map(|count| format!("\"{}\"", count * step)).collect();
                break;
            }
        }
        for (sign, low, high) in [("", low.max(0), high), ("\"-\" ", (-high).max(1), -low)] {
            alternatives.extend(spellings(low, high, decimals).map(|digits| format!("{sign}{digits}")));
        }
    }
    if alternatives.is_empty() {
        return Err(format!("a range holds no number of up to {MOST_DIGITS} digits"));
    }
    Ok(Some(alternatives.join(" | ")))
}

/// The first number above `-limit` that is not `is_before`, or else `limit`.
fn first_above(limit: i128, is_before: impl Fn(i128) -> bool) -> i128 {
    let (mut low, mut high) = (1 - limit, limit);
    while low < high {
        let middle = low + (high - low) / 2;
        (low, high) = if is_before(middle) { (middle + 1, high) } else { (low, middle) };
    }
    low
}

/// Covers `low..=high` with blocks such as 340 to 379, each of which is a class of digits for each place.
fn spellings(mut low: i128, high: i128, decimals: u32) -> impl Iterator<Item = String> {
    std::iter::from_fn(move || {
        // Zero stands alone, since a block that began with it would have leading zeros.
        let fits = |free: u32| {
            (low > 0 || free <= decimals) && low % 10_i128.pow(free) == 0 && high - low >= 10_i128.pow(free) - 1
        };
        let free = (0..MOST_INTEGER_DIGITS).take_while(|&free| fits(free)).last()?;
        let (size, digits) = (10_i128.pow(free), format!("{low:0width$}", width = decimals as usize + 1));
        let (varied, first) = (digits.len() - 1 - free as usize, low / size % 10);
        let count = ((high - low + 1) / size).min(10 - first);
        low += count * size;
        let place = |(index, digit): (usize, char)| {
            let point = if decimals > 0 && index == digits.len() - decimals as usize { "\".\"" } else { "" };
            let (least, most) = if index > varied { ('0', '9') } else { (digit, digit) };
            if index == varied {
                format!("{point}[{first}-{}]", first + count - 1)
            } else {
                format!("{point}[{least}-{most}]")
            }
        };
        Some(digits.chars().enumerate().map(place).collect())
    })
}
