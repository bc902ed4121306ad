//! The languages that whisper knows, and choosing the one that is spoken.

use std::ffi::CString;

use ggml_sys as sys;

use crate::{Error, Result, native};

/// The least probability with which whisper counts as sure.
const SURE: f32 = 0.8;
/// Music and noise reach this for no language.
const PLAUSIBLE: f32 = 0.5;
/// A second language with this probability may be spoken too.
const RIVAL: f32 = 0.04;
/// Another language must be this many times likelier than the one spoken so far to take its place.
const INERTIA: f32 = 10.0;

/// An index below 100 into whisper.cpp's table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Language(pub(super) u8);

impl Language {
    pub(super) const ENGLISH: Self = Self(0);

    /// Those of a model whose vocabulary has this size, which its header's check has limited.
    pub(super) fn all(vocabulary_size: usize) -> impl ExactSizeIterator<Item = Self> + Clone {
        /// A multilingual vocabulary has this many tokens beside those of its languages.
        const OTHER_TOKENS: usize = 51766;
        const ENGLISH_ONLY: usize = 51864;
        (0..if vocabulary_size == ENGLISH_ONLY { 1 } else { (vocabulary_size - OTHER_TOKENS) as u8 }).map(Self)
    }

    /// For a model that knows this many. `None` if it is to be detected.
    pub fn parse(given: Option<&str>, known: usize) -> Result<Option<Self>> {
        let Some(given) = given.filter(|given| !given.eq_ignore_ascii_case("auto")) else {
            return Ok((known == 1).then_some(Self::ENGLISH));
        };
        // A region, as in en-US, means nothing to whisper.
        let name = given.split(['-', '_']).next().unwrap_or(given).trim().to_lowercase();
        // SAFETY: the name is a C string.
        let id = CString::new(name).map_or(-1, |name| unsafe { sys::whisper_lang_id(name.as_ptr()) });
        Err(Error::InvalidArgument(match u8::try_from(id) {
            Ok(id) if usize::from(id) < known => return Ok(Some(Self(id))),
            Ok(_) if known == 1 => format!("this model knows only English, not {given:?}"),
            Ok(_) => format!("this model does not know {given:?}, which came with whisper large-v3"),
            Err(_) => format!("unknown language {given:?}: use a code such as en, or a name such as english"),
        }))
    }

    pub(super) fn code(self) -> String {
        // SAFETY: the index is in the table, which is static.
        unsafe { native::string(sys::whisper_lang_str(self.0.into())) }
    }

    pub(super) fn name(self) -> String {
        // SAFETY: as for the code.
        unsafe { native::string(sys::whisper_lang_str_full(self.0.into())) }
    }
}

/// The probability of each language in one passage.
pub(super) struct Odds(Vec<f32>);

impl Odds {
    pub fn of(logits: &[f32]) -> Self {
        let total = super::rules::log_sum(logits);
        Self(logits.iter().map(|logit| (logit - total).exp()).collect())
    }

    pub fn sure(&self) -> Option<Language> {
        self.0.iter().position(|&probability| probability >= SURE).map(|index| Language(index as u8))
    }

    pub fn sounds_like_any(&self) -> bool {
        self.0.iter().any(|&probability| probability >= PLAUSIBLE)
    }

    /// Whether the second language is worth a thought, and likelier than all the rest together.
    pub fn is_split_in_two(&self) -> bool {
        let mut odds = self.0.clone();
        odds.sort_by(|one, other| other.total_cmp(one));
        matches!(odds[..], [first, second, ..] if second >= RIVAL && second > 1.0 - first - second)
    }

    /// The likeliest, given the language of the speech around it.
    pub fn choose(&self, around: Option<Language>) -> Language {
        let weight = |language: &Language| {
            self.0[usize::from(language.0)] * if Some(*language) == around { INERTIA } else { 1.0 }
        };
        let likeliest =
            (0..self.0.len() as u8).map(Language).max_by(|one, other| weight(one).total_cmp(&weight(other)));
        self.sure().or(likeliest).unwrap_or(Language::ENGLISH)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_language_changes_only_on_good_evidence() {
        let choose = |odds: [f32; 3], around: Option<u8>| Odds(odds.to_vec()).choose(around.map(Language)).0;
        assert_eq!([choose([0.3, 0.6, 0.1], None), choose([0.3, 0.6, 0.1], Some(0))], [1, 0]);
        assert_eq!([choose([0.1, 0.9, 0.0], Some(0)), choose([0.01, 0.6, 0.39], Some(0))], [1, 1]);
    }

    #[test]
    fn cantonese_needs_a_model_that_has_its_token() {
        let parse = |vocabulary_size| Language::parse(Some("yue"), Language::all(vocabulary_size).len());
        assert!(
            parse(51865).is_err() && parse(51866).is_ok_and(|language| language.is_some_and(|it| it.code() == "yue"))
        );
    }
}
