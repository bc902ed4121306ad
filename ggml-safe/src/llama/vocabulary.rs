//! Text to tokens and back.

use std::ffi::CStr;
use std::marker::PhantomData;

use ggml_sys as sys;

use super::Llama;
use crate::{Error, Result, native};

/// An index into a model's vocabulary.
pub type Token = u32;

/// A model's tokenizer.
#[derive(Clone, Copy, Debug)]
pub struct Vocabulary<'a> {
    raw: *const sys::llama_vocab,
    model: PhantomData<&'a Llama>,
}

impl<'a> Vocabulary<'a> {
    pub(super) fn of(model: &'a Llama) -> Self {
        // SAFETY: the model is alive, and owns its vocabulary.
        Self { raw: unsafe { sys::llama_model_get_vocab(model.as_ptr()) }, model: PhantomData }
    }

    /// How many tokens there are, which is also the length of a row of logits.
    pub fn size(self) -> usize {
        // SAFETY: the vocabulary is alive.
        unsafe { sys::llama_vocab_n_tokens(self.raw) as usize }
    }

    /// Tokenizes plain text: the names of control tokens in it stay text, and no start token is added.
    pub fn tokenize(self, text: &str) -> Result<Vec<Token>> {
        self.tokenize_as(text, false, false)
    }

    /// Tokenizes a whole prompt of your own making: the names of control tokens in it become
    /// those tokens, and the start token is added if the model wants one.
    pub fn tokenize_prompt(self, prompt: &str) -> Result<Vec<Token>> {
        self.tokenize_as(prompt, true, true)
    }

    /// Tokenizes plain text as [`tokenize`](Self::tokenize) does, and adds the start and end tokens that the model wants.
    pub fn tokenize_document(self, text: &str) -> Result<Vec<Token>> {
        self.tokenize_as(text, true, false)
    }

    /// As [`tokenize_prompt`](Self::tokenize_prompt), with no start token.
    pub(super) fn tokenize_marked(self, text: &str) -> Result<Vec<Token>> {
        self.tokenize_as(text, false, true)
    }

    fn tokenize_as(self, text: &str, add_special: bool, parse_special: bool) -> Result<Vec<Token>> {
        self.require_tokenizer()?;
        let length = i32::try_from(text.len())
            .map_err(|_| Error::InvalidArgument("text over 2 GiB cannot be tokenized".to_owned()))?;
        // Too little room would mean tokenizing twice.
        fill(text.len() + 8, |tokens: *mut Token, room| {
            // SAFETY: the text and the output are valid for the lengths given.
            unsafe {
                sys::try_llama_tokenize(
                    self.raw,
                    text.as_ptr().cast(),
                    length,
                    tokens.cast(),
                    room,
                    add_special,
                    parse_special,
                )
            }
        })
    }

    /// A token's bytes, which can be part of a character. Control tokens have none.
    pub fn bytes(self, token: Token) -> Result<Vec<u8>> {
        self.bytes_as(token, false)
    }

    pub(crate) fn bytes_as(self, token: Token, names_control_tokens: bool) -> Result<Vec<u8>> {
        self.require_tokenizer()?;
        let token = self.check(token)?;
        // SAFETY: the token is in range, and the output is valid for the length given.
        fill(32, |bytes: *mut u8, room| unsafe {
            sys::try_llama_token_to_piece(self.raw, token, bytes.cast(), room, 0, names_control_tokens)
        })
    }

    /// Whether the model ends its output with this token.
    pub fn is_end(self, token: Token) -> bool {
        // SAFETY: the vocabulary is alive, and the token in range.
        self.check(token).is_ok_and(|token| unsafe { sys::llama_vocab_is_eog(self.raw, token) })
    }

    /// The tokens that the model's file says never to generate.
    pub(super) fn suppressed(self) -> impl Iterator<Item = Token> {
        let mut count = 0;
        // SAFETY: the vocabulary is alive.
        let tokens = unsafe { sys::llama_vocab_get_suppress_tokens(self.raw, &mut count) };
        // SAFETY: it owns this many.
        (0..count as usize).map(move |index| unsafe { *tokens.add(index) }.cast_unsigned())
    }

    /// The token's name as the file spells it, which for ordinary tokens may differ from its bytes.
    pub(crate) fn spelling(self, token: Token) -> Result<&'a [u8]> {
        self.require_tokenizer()?;
        let token = self.check(token)?;
        // SAFETY: the token is in range, and the vocabulary owns the C string.
        Ok(unsafe { CStr::from_ptr(sys::llama_vocab_get_text(self.raw, token)) }.to_bytes())
    }

    /// Whether it was added to the trained vocabulary. Plain text can give such a token.
    pub(crate) fn is_user_defined(self, token: Token) -> bool {
        self.has(token, sys::LLAMA_TOKEN_ATTR_USER_DEFINED)
    }

    /// Whether it stands for text that no other token spells.
    pub(crate) fn is_unknown(self, token: Token) -> bool {
        self.has(token, sys::LLAMA_TOKEN_ATTR_UNKNOWN)
    }

    pub(crate) fn is_control(self, token: Token) -> bool {
        self.has(token, sys::LLAMA_TOKEN_ATTR_CONTROL | sys::LLAMA_TOKEN_ATTR_UNKNOWN)
    }

    /// Whether the token swallows the white space before it, and after it.
    pub(crate) fn strips(self, token: Token) -> (bool, bool) {
        (self.has(token, sys::LLAMA_TOKEN_ATTR_LSTRIP), self.has(token, sys::LLAMA_TOKEN_ATTR_RSTRIP))
    }

    fn has(self, token: Token, attributes: sys::llama_token_attr) -> bool {
        // SAFETY: there is a tokenizer, and the token is in range.
        self.require_tokenizer()
            .and(self.check(token))
            .is_ok_and(|token| unsafe { sys::llama_vocab_get_attr(self.raw, token) } & attributes != 0)
    }

    /// The start and end tokens, and whether a sequence must begin with the first.
    pub(crate) fn delimiters(self) -> (Option<Token>, Option<Token>, bool) {
        // SAFETY: the vocabulary is alive.
        unsafe {
            (
                sys::llama_vocab_bos(self.raw).try_into().ok(),
                sys::llama_vocab_eos(self.raw).try_into().ok(),
                sys::llama_vocab_get_add_bos(self.raw),
            )
        }
    }

    /// Whether `tokens` can follow `before` others in a context of `size`.
    pub(crate) fn check_sequence(self, tokens: &[Token], before: usize, size: usize) -> Result<()> {
        if tokens.is_empty() {
            return Err(Error::InvalidArgument("there are no tokens to evaluate".to_owned()));
        }
        if before + tokens.len() > size {
            return Err(Error::ContextFull { needed: before + tokens.len(), available: size });
        }
        tokens.iter().try_for_each(|&token| self.check(token).map(drop))
    }

    pub(super) fn check(self, token: Token) -> Result<sys::llama_token> {
        if (token as usize) < self.size() {
            return Ok(token.cast_signed());
        }
        Err(Error::InvalidArgument(format!("token {token} is outside the vocabulary of {}", self.size())))
    }

    pub(crate) fn require_tokenizer(self) -> Result<()> {
        // SAFETY: the vocabulary is alive.
        if unsafe { sys::llama_vocab_type(self.raw) } == sys::LLAMA_VOCAB_TYPE_NONE {
            return Err(Error::InvalidArgument("the model has no tokenizer: give it token ids".to_owned()));
        }
        Ok(())
    }
}

/// Calls a function that returns how much it wrote, or minus the room that it needs.
fn fill<T: Clone + Default>(guess: usize, write: impl Fn(*mut T, i32) -> i32) -> Result<Vec<T>> {
    let mut output = vec![T::default(); guess];
    loop {
        let room = i32::try_from(output.len())
            .map_err(|_| Error::InvalidArgument("the text has too many tokens".to_owned()))?;
        let written = native::call(|| write(output.as_mut_ptr(), room))?;
        output.resize(written.unsigned_abs() as usize, T::default());
        if written >= 0 {
            return Ok(output);
        }
    }
}
