//! Timed text as SubRip (SRT) and WebVTT subtitles.

use std::time::Duration;

use ggml_safe::Transcript;

/// When a piece of text starts, when it ends, and the text.
pub type Cue<'a> = (Duration, Duration, &'a str);

/// One cue for each segment of a transcript.
pub fn cues(transcript: &Transcript) -> impl Iterator<Item = Cue<'_>> {
    transcript.segments().iter().map(|segment| (segment.start, segment.end, segment.text.trim()))
}

/// Formats `cues` as a SubRip file. Cues without text are left out.
pub fn srt<'a>(cues: impl IntoIterator<Item = Cue<'a>>) -> String {
    blocks(cues, ',', escape_srt).zip(1..).map(|(block, number)| format!("{number}\n{block}")).collect()
}

/// Formats `cues` as a WebVTT file. Cues without text are left out.
pub fn vtt<'a>(cues: impl IntoIterator<Item = Cue<'a>>) -> String {
    let mut file = String::from("WEBVTT\n\n");
    file.extend(blocks(cues, '.', escape_vtt));
    file
}

/// What both formats write for each cue: its times, its text and a blank line.
fn blocks<'a>(
    cues: impl IntoIterator<Item = Cue<'a>>,
    decimal_mark: char,
    escape: fn(&str) -> String,
) -> impl Iterator<Item = String> {
    cues.into_iter().filter_map(move |(start, end, text)| {
        let text = escape(&without_blank_lines(text));
        // WebVTT requires a cue to end after it starts.
        let end = end.max(start.saturating_add(Duration::from_millis(1)));
        let [start, end] = [start, end].map(|time| timestamp(time, decimal_mark));
        (!text.is_empty()).then(|| format!("{start} --> {end}\n{text}\n\n"))
    })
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

    fn cue(start_ms: u64, end_ms: u64, text: &str) -> Cue<'_> {
        let [start, end] = [start_ms, end_ms].map(Duration::from_millis);
        (start, end, text)
    }

    #[test]
    fn cues_with_text_are_written_in_order() {
        let cues = [cue(0, 1_500, " Hello."), cue(1_500, 2_000, " \n"), cue(3_599_999, 3_661_007, "שלום 你好")];
        assert_eq!(
            srt(cues),
            "1\n00:00:00,000 --> 00:00:01,500\nHello.\n\n\
             2\n00:59:59,999 --> 01:01:01,007\nשלום 你好\n\n"
        );
        assert_eq!(
            vtt(cues),
            "WEBVTT\n\n00:00:00.000 --> 00:00:01.500\nHello.\n\n\
             00:59:59.999 --> 01:01:01.007\nשלום 你好\n\n"
        );
    }

    #[test]
    fn no_cues_make_a_valid_empty_file() {
        assert_eq!(srt([]), "");
        assert_eq!(vtt([]), "WEBVTT\n\n");
    }

    #[test]
    fn hours_go_past_99() {
        let time = Duration::from_secs(100 * 3600 + 61);
        assert_eq!(timestamp(time, ','), "100:01:01,000");
    }

    #[test]
    fn a_cue_ends_after_it_starts() {
        assert!(vtt([cue(20, 10, "x")]).contains("00:00:00.020 --> 00:00:00.021\n"));
    }

    #[test]
    fn text_stays_text() {
        let cues = [cue(0, 1_000, "a --> b\r\n \r\n<i>R&D {\\an8}\n\n\x1b[2J")];
        assert_eq!(
            vtt(cues),
            "WEBVTT\n\n00:00:00.000 --> 00:00:01.000\n\
             a --&gt; b\n&lt;i&gt;R&amp;D {\\an8}\n[2J\n\n"
        );
        assert_eq!(
            srt(cues),
            "1\n00:00:00,000 --> 00:00:01,000\n\
             a --\u{2060}> b\n<\u{2060}i>R&D {\u{2060}\\an8}\n[2J\n\n"
        );
    }
}
