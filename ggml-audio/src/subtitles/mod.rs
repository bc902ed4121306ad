//! Timed text as SubRip (SRT) and WebVTT subtitles.

mod layout;

use std::time::Duration;

use ggml_safe::Segment;
use layout::Cue;

/// Writes a subtitle file segment by segment.
///
/// A cue has up to two lines of 42 columns, and lasts up to 7 seconds. That takes the times of its words, so transcribe
/// with `TranscribeOptions::word_times`. A segment without them is one cue of one line.
#[derive(Debug)]
pub struct Writer {
    is_vtt: bool,
    cues: usize,
}

impl Writer {
    /// For SubRip.
    pub fn srt() -> Self {
        Self { is_vtt: false, cues: 0 }
    }

    /// For WebVTT.
    pub fn vtt() -> Self {
        Self { is_vtt: true, cues: 0 }
    }

    /// What the file begins with.
    pub fn header(&self) -> &'static str {
        if self.is_vtt { "WEBVTT\n\n" } else { "" }
    }

    /// What the next segment adds to it.
    pub fn write(&mut self, segment: &Segment) -> String {
        let mut words = Vec::from_iter(segment.words.iter().map(|word| (word.start, word.end, word.text.clone())));
        words.extend(words.is_empty().then(|| (segment.start, segment.end, segment.text.clone())));
        layout::lay_out(&words).into_iter().filter_map(|cue| self.block(cue)).collect()
    }

    /// The whole file for these segments.
    pub fn file(mut self, segments: &[Segment]) -> String {
        segments.iter().fold(self.header().to_owned(), |file, segment| file + &self.write(segment))
    }

    /// `None` for a cue without text.
    fn block(&mut self, (start, end, text): Cue) -> Option<String> {
        let text = Some(without_blank_lines(&text)).filter(|text| !text.is_empty())?;
        self.cues += 1;
        let (number, decimal_mark, text) = match self.is_vtt {
            true => (String::new(), '.', escape_vtt(&text)),
            false => (format!("{}\n", self.cues), ',', escape_srt(&text)),
        };
        // WebVTT requires a cue to end after it starts.
        let end = end.max(start.saturating_add(Duration::from_millis(1)));
        let [start, end] = [start, end].map(|time| timestamp(time, decimal_mark));
        Some(format!("{number}{start} --> {end}\n{text}\n\n"))
    }
}

fn timestamp(time: Duration, decimal_mark: char) -> String {
    let (seconds, millis) = (time.as_secs(), time.subsec_millis());
    let (hours, minutes, seconds) = (seconds / 3600, seconds / 60 % 60, seconds % 60);
    format!("{hours:02}:{minutes:02}:{seconds:02}{decimal_mark}{millis:03}")
}

/// A blank line would end the cue. Control characters go too, since the file may be printed to a
/// terminal.
fn without_blank_lines(text: &str) -> String {
    let lines: Vec<String> = text
        .split(['\n', '\r'])
        .map(|line| line.replace(char::is_control, " ").trim().to_owned())
        .filter(|line| !line.is_empty())
        .collect();
    lines.join("\n")
}

fn escape_vtt(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

/// SubRip has no escapes, and many players show `&lt;` as it stands. So an invisible word joiner
/// breaks up what they would take for a timing line, a tag or a style override.
fn escape_srt(text: &str) -> String {
    text.replace("-->", "--\u{2060}>").replace('<', "<\u{2060}").replace("{\\", "{\u{2060}\\")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cue(start_ms: u64, end_ms: u64, text: &str) -> (Duration, Duration, &str) {
        (Duration::from_millis(start_ms), Duration::from_millis(end_ms), text)
    }

    fn written<const N: usize>(mut writer: Writer, cues: [(Duration, Duration, &str); N]) -> String {
        let header = writer.header().to_owned();
        header
            + &String::from_iter(
                cues.into_iter().filter_map(|(start, end, text)| writer.block((start, end, text.to_owned()))),
            )
    }

    #[test]
    fn cues_with_text_are_written_in_order() {
        let cues = [cue(0, 1_500, " Hello."), cue(1_500, 2_000, " \n"), cue(3_599_999, 3_661_007, "שלום 你好")];
        assert_eq!(
            written(Writer::srt(), cues),
            "1\n00:00:00,000 --> 00:00:01,500\nHello.\n\n\
             2\n00:59:59,999 --> 01:01:01,007\nשלום 你好\n\n"
        );
        assert_eq!(
            written(Writer::vtt(), cues),
            "WEBVTT\n\n00:00:00.000 --> 00:00:01.500\nHello.\n\n\
             00:59:59.999 --> 01:01:01.007\nשלום 你好\n\n"
        );
    }

    #[test]
    fn no_cues_make_a_valid_empty_file() {
        assert_eq!(written(Writer::srt(), []), "");
        assert_eq!(written(Writer::vtt(), []), "WEBVTT\n\n");
    }

    #[test]
    fn hours_go_past_99() {
        let time = Duration::from_secs(100 * 3600 + 61);
        assert_eq!(timestamp(time, ','), "100:01:01,000");
    }

    #[test]
    fn a_cue_ends_after_it_starts() {
        assert!(written(Writer::vtt(), [cue(20, 10, "x")]).contains("00:00:00.020 --> 00:00:00.021\n"));
    }

    #[test]
    fn text_stays_text() {
        let cues = [cue(0, 1_000, "a --> b\r\n \r\n<i>R&D {\\an8}\n\n\x1b[2J")];
        assert_eq!(
            written(Writer::vtt(), cues),
            "WEBVTT\n\n00:00:00.000 --> 00:00:01.000\n\
             a --&gt; b\n&lt;i&gt;R&amp;D {\\an8}\n[2J\n\n"
        );
        assert_eq!(
            written(Writer::srt(), cues),
            "1\n00:00:00,000 --> 00:00:01,000\n\
             a --\u{2060}> b\n<\u{2060}i>R&D {\u{2060}\\an8}\n[2J\n\n"
        );
    }
}
