//! One reply in the making: logits go in, and tokens and events come out. It knows no context.

use std::ops::ControlFlow;

use super::decoder::Decoder;
use super::prompt::Format;
use super::schema::Schemas;
use super::template::{GrammarStart, unusable};
use super::trigger::Trigger;
use super::{Event, Message, ReplyOptions, Stop, ToolCall};
use crate::llama::Constraint;
use crate::{Error, Llama, Result, Sampler, Sampling, Token};

#[derive(Debug)]
pub(super) struct Generation {
    sampler: Sampler,
    decoder: Decoder,
    schemas: Schemas,
    /// The grammar of the calls, until the model begins one.
    waiting: Option<(Constraint, Cue)>,
    /// The control tokens that are left out of the output, in order. Plain text leaves them all out.
    hidden: Option<Vec<Token>>,
    log_probabilities: Option<usize>,
    must_call: bool,
    model: Llama,
}

#[derive(Debug)]
enum Cue {
    Trigger(Trigger),
    /// The parser finds a call. The grammar then reads this generation prompt, and all of the output.
    Call(String),
}

impl Generation {
    /// `seed_offset` is added to the seed, if there is one.
    pub fn new(
        model: &Llama,
        prompt: &[Token],
        format: Format,
        options: &ReplyOptions,
        schemas: Schemas,
        seed_offset: u32,
    ) -> Result<Self> {
        let seed = options.sampling.seed.map(|seed| seed.wrapping_add(seed_offset));
        let mut sampler = Sampler::new(model, &Sampling { seed, ..options.sampling.clone() })?;
        let id_seed = xxhash_rust::xxh3::xxh3_64(bytemuck::cast_slice(prompt));

        let mut waiting = None;
        if let Some(grammar) = &format.layout.grammar {
            let (mut constraint, before) =
                (Constraint::new(model, &grammar.gbnf, format.hidden.clone())?, &format.layout.generation_prompt);
            match grammar.start {
                GrammarStart::GenerationPrompt
                    if !constraint.skip(format!("{before}{}", format.opening).as_bytes())? =>
                {
                    return Err(unusable("llama.cpp's grammar for it does not allow its own prompt"));
                }
                GrammarStart::GenerationPrompt | GrammarStart::Reply => sampler.constrain(constraint),
                GrammarStart::Trigger => waiting = Some((constraint, Cue::Trigger(Trigger::new(&format.layout)?))),
                GrammarStart::Call => waiting = Some((constraint, Cue::Call(before.clone()))),
            }
        }
        Ok(Self {
            sampler,
            schemas,
            waiting,
            hidden: format.parser.is_some().then(|| format.hidden.clone()),
            decoder: Decoder::new(format, options, id_seed),
            log_probabilities: options.log_probabilities,
            must_call: options.must_call(),
            model: model.clone(),
        })
    }

    /// Chooses the next token, unless the model ends its reply. It can be the last, with the reason why.
    pub fn advance(
        &mut self,
        logits: &[f32],
        events: &mut Vec<Event>,
    ) -> Result<ControlFlow<(), (Token, Option<Stop>)>> {
        let (token, vocabulary) = (self.sampler.sample(logits)?, self.model.vocabulary());
        if vocabulary.is_end(token) {
            return Ok(ControlFlow::Break(()));
        }
        if let Some(alternatives) = self.log_probabilities {
            events.push(Event::token(vocabulary, logits, token, alternatives)?);
        }
        let is_shown = self.hidden.as_ref().is_some_and(|hidden| hidden.binary_search(&token).is_err());
        let stop = self.decoder.push(&vocabulary.bytes_as(token, is_shown)?, events)?;

        let output = self.decoder.output();
        let begun = self.waiting.as_mut().filter(|_| stop.is_none()).and_then(|(_, cue)| match cue {
            Cue::Trigger(trigger) => trigger.find(output).map(|start| output[start..].to_owned()),
            Cue::Call(before) => self.decoder.has_call().then(|| format!("{before}{output}")),
        });
        // If the same token has already left the grammar, the model goes on freely and its calls are only checked.
        if let Some(begun) = begun
            && let Some((mut constraint, _)) = self.waiting.take()
            && constraint.skip(&[begun.as_bytes(), self.decoder.partial()].concat())?
        {
            self.sampler.constrain(constraint);
        }
        Ok(ControlFlow::Continue((token, stop)))
    }

    /// Reports what was held back, checks a whole reply against its schemas, and returns why it ended.
    pub fn finish(&mut self, stop: Stop, events: &mut Vec<Event>) -> Result<Stop> {
        let (stop, Message { content, calls, .. }) = (self.decoder.finish(stop, events)?, &self.decoder.message);
        if stop != Stop::End {
            return Ok(stop);
        }
        let invalid =
            |what: String, reason: String| Error::InvalidOutput(format!("{what} does not follow its schema: {reason}"));
        self.schemas
            .reply()
            .map_or(Ok(()), |schema| schema.check(content))
            .map_err(|reason| invalid("the reply".to_owned(), reason))?;
        for call in calls {
            self.schemas
                .check_call(call)
                .map_err(|reason| invalid(format!("the model's call of {}", call.name), reason))?;
        }
        match calls[..] {
            [] if self.must_call => Err(Error::InvalidOutput("the model had to call a tool, and did not".to_owned())),
            [] => Ok(Stop::End),
            _ => Ok(Stop::ToolCalls),
        }
    }

    /// What has been reported, less any call that is incomplete or does not follow its schema.
    pub fn message(&self) -> Message {
        let mut message = self.decoder.message.clone();
        message.calls.retain(|call: &ToolCall| self.schemas.check_call(call).is_ok());
        message
    }
}
